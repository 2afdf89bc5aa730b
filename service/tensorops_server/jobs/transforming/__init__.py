"""From batches to files of features. `planning` starts it."""
