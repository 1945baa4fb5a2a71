"""Which of a table's numeric columns are samples. Start reading at `choose.py`."""
