"""The server: its protocols, the admission of each call, and its processes."""
