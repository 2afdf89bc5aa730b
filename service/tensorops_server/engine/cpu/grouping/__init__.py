"""The ways to find equal items. `cpu/unique.py` chooses among them."""
