"""Derived columns in SQL: from an expression's text to a tree, and from that to nodes."""
