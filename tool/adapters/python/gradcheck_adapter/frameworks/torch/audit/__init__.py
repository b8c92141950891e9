"""The audit of PyTorch, from the tables of its own tests."""
