"""What a table's columns mean, whichever container or format they come in."""
