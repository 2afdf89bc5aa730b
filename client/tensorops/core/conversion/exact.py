"""Names that are on their way to other modules."""

from tensorops.core.conversion.arrays import only, texts, without

__all__ = ["NULL_MARKERS", "WHOLE_FLOAT", "only", "texts", "without"]

NULL_MARKERS = ("\\N", "NULL", "null", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
"""What databases, R, spreadsheets and Python write for a missing value."""

WHOLE_FLOAT = r"^-?\d+\.0$"
