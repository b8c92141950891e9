"""Runs a torch training step for the engine, which gets only sums. See docs/steps.md."""
