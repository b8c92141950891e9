"""The worker that runs cases on a Python framework. It converts, calls and replies; it judges nothing."""
