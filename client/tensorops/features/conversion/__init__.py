"""Giving a column another type: for `--types`, and for the inputs of a feature set."""
