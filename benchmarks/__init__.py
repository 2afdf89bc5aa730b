"""`make bench`: each answer is checked, then timed in turn with its peers."""
