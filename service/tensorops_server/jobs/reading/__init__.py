"""From files as users keep them to batches of Arrow columns."""
