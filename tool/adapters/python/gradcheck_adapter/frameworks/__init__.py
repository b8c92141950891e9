"""One folder for each framework. Nothing outside them knows one by its name."""
