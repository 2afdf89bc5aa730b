"""REST, gRPC and KServe. They only translate between the wire and the engine."""
