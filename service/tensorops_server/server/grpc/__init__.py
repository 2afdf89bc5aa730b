"""The gRPC transport. It only translates between messages and a call."""
