"""How the suites call JAX: arguments named x, y, z, u and v go by position, and the rest by keyword."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def _hashable(value: Any) -> Any:
    """JAX wants a tuple wherever a spec has a list."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _table(module: str, names: str, call: Function) -> dict[str, Function]:
    """A name that this version of JAX lacks is left out, so its families are unsupported."""

    def run(function: Function, /, **given: Any) -> Any:
        keywords = {name: _hashable(value) for name, value in given.items()}
        return call(function, [keywords.pop(name) for name in "xyzuv" if name in keywords], keywords)

    try:
        owner = importlib.import_module(module)
    except ModuleNotFoundError:
        return {}
    return {
        f"{module}.{name}": functools.partial(run, getattr(owner, name))
        for name in names.split()
        if hasattr(owner, name)
    }


def plain(module: str, names: str) -> dict[str, Function]:
    return _table(module, names, lambda function, positional, keywords: function(*positional, **keywords))


def listed(module: str, names: str) -> dict[str, Function]:
    """Functions that take their arrays as one list."""
    return _table(module, names, lambda function, positional, keywords: function(positional, **keywords))
