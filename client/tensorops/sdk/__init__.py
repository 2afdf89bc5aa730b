"""The caller's side, on top of the core: inputs, results, transports and the clients."""
