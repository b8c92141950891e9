"""Serves one op: its calls, its ways and its state."""
