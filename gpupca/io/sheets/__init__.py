"""Sample sheets, and matching their rows to samples."""
