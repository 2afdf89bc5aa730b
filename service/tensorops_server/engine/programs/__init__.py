"""From an op and its inputs to the outputs, with no event loop. `program` starts it."""
