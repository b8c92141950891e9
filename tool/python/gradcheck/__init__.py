"""Verifies gradients. `check`, `assert_grads` and `fuzz` take live tensors, closures and modules."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import assert_grads, check
    from ._engine import EngineError
    from ._fuzz import fuzz
    from ._result import Finding, Result

__all__ = ["EngineError", "Finding", "Result", "assert_grads", "check", "fuzz"]
_HOMES = dict(zip(__all__, ["_engine", "_result", "_result", "_api", "_api", "_fuzz"]))


def __getattr__(name: str) -> Any:
    # Lazy, so that the pytest plugin and `watch` import no NumPy before the program has set it up.
    if name not in _HOMES:
        raise AttributeError(f"module 'gradcheck' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
