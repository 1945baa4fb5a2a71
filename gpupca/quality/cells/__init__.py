"""Checks of single cells, and of the samples that they are summed into."""
