"""Verifies gradients. `check`, `assert_grads` and `fuzz` take live tensors, closures and modules,
and `check_step` and `assert_step` a whole training step."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import assert_grads, check
    from ._engine import EngineError
    from ._fuzz import fuzz
    from ._result import Finding, Result
    from ._step import assert_step, check_step

__all__ = ["EngineError", "Finding", "Result", "assert_grads", "assert_step", "check", "check_step", "fuzz"]
_HOMES = dict(zip(__all__, ["_engine", "_result", "_result", "_api", "_step", "_api", "_step", "_fuzz"]))


def __getattr__(name: str) -> Any:
    # Lazy, so that the pytest plugin and `watch` import no NumPy before the program has set it up.
    if name not in _HOMES:
        raise AttributeError(f"module 'gradcheck' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
