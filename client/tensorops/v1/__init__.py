"""The messages and stubs generated from proto/tensorops/v1/tensorops.proto."""
