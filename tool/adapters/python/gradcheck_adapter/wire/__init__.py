"""The protocol, and tensors on it."""
