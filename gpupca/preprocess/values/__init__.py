"""Telling what a matrix holds, such as counts or logs, cells or bulk samples, from a few of its rows."""
