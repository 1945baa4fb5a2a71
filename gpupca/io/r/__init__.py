"""R's .rds and .rda files."""
