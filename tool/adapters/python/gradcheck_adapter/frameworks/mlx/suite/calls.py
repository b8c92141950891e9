"""How the suites call MLX: arguments named x, y, z, u and v go by position, and the rest by keyword."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import mlx.nn

Function = Callable[..., Any]


def _table(module: str, names: str, call: Function) -> dict[str, Function]:
    """A name that this version of MLX lacks is left out, so its families are unsupported."""
    owner = functools.reduce(lambda outer, name: getattr(outer, name, None), module.split(".")[1:], mlx)
    return {
        f"{module}.{name}": functools.partial(call, getattr(owner, name))
        for name in names.split()
        if hasattr(owner, name)
    }


def _take_positional(arguments: dict[str, Any]) -> list[Any]:
    return [arguments.pop(name) for name in "xyzuv" if name in arguments]


def plain(module: str, names: str) -> dict[str, Function]:
    return _table(module, names, lambda function, /, **given: function(*_take_positional(given), **given))


def listed(module: str, names: str) -> dict[str, Function]:
    """Functions that take their arrays as one list."""
    return _table(module, names, lambda function, /, **given: function(_take_positional(given), **given))


def layers(module: str, names: str) -> dict[str, Function]:
    """Each is made from the keywords, with weights that follow from the seed, and is called on the arrays."""

    def call(kind: type, /, **given: Any) -> Any:
        arrays = _take_positional(given)
        return kind(**given)(*arrays)

    return _table(module, names, call)


def index_of(items: list[Any], arrays: dict[str, mx.array]) -> Any:
    """In a spec, a list is a slice, and a text is `...` or the name of an input."""
    named = {"...": ..., **arrays}
    index = tuple(slice(*i) if isinstance(i, list) else named[i] if isinstance(i, str) else i for i in items)
    return index[0] if len(index) == 1 else index
