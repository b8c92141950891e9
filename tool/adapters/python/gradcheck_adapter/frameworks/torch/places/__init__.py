"""Cuts, and the ops of a backward pass, in PyTorch."""
