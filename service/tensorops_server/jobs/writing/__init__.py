"""Outputs that appear whole, and replace nothing that they should not."""
