"""The words that stand for a missing value."""

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>")
# Among words these may be labels, such as the genotype "null" or the treatment "None".
MISSING_NUMBER = (*MISSING, "na", "null", "Null", "NULL", "None")
# What people type in a sample sheet, in lower case.
MISSING_LABEL = frozenset({*map(str.lower, MISSING), "?"})
