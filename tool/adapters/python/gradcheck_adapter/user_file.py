"""The user's own ops."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

from .launch import CannotStart
from .program import Function


def load(path: str, framework: str) -> dict[str, Function]:
    """Imports the file with its folder on the path, as when it is run, and returns its public functions."""
    if not os.path.isfile(path):
        raise CannotStart(f"there is no file {path}")
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    sys.argv = [path]
    name = os.path.splitext(os.path.basename(path))[0]
    while name in sys.modules:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, os.path.abspath(path))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)

    def is_op(key: str, value: object) -> bool:
        if key.startswith("_") or not callable(value) or isinstance(value, type):
            return False
        # `from torch import relu` does not define an op.
        library = sys.modules.get(getattr(value, "__module__", None) or "numpy")
        is_library = getattr(library, "__name__", "").split(".")[0] in (framework, "numpy", "typing")
        return not (is_library and getattr(library, key, None) is value)

    return {key: value for key, value in vars(module).items() if is_op(key, value)}
