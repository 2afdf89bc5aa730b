"""The Open Inference Protocol (KServe v2), as an adapter: each op is a model."""
