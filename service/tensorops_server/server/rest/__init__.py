"""The REST transport. It only translates between HTTP and the engine."""
