"""The REST transport. It only translates between HTTP and a call."""
