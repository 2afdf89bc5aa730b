"""From batches to vocabularies. `phases` has the whole of it in order."""
