"""What a call computes, as a typed graph of functions. The engine compiles and runs it."""
