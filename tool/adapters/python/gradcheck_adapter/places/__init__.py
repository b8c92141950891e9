"""What finding a place and holding a stop have in common for all frameworks."""
