"""The Open Inference Protocol (KServe v2), as an adapter on the engine: each op is a model."""
