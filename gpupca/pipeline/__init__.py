"""The stages of a job: load, resolve defaults, prepare, then solve or score. Start reading at `fit.py`."""
