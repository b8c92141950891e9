"""Scripts that show a fault without gradcheck."""
