"""Feature sets: what one is, how it is stored, and what a call of one reads and returns."""
