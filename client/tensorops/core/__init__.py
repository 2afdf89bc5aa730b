"""What the SDK and the server share: tensors, ops, codecs and errors. It does no I/O."""
