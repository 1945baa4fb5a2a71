"""What `qc` runs: the stages of a fit and the checks, for samples, for cells and against a reference."""
