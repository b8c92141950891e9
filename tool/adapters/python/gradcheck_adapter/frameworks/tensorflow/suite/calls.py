"""How the suites call TensorFlow: arguments named x, y, z, u and v go by position, and the rest by keyword."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

Function = Callable[..., Any]


def _table(module: str, names: str, call: Function) -> dict[str, Function]:
    """A name that this version of TensorFlow lacks is left out, so its families are unsupported."""
    owner = functools.reduce(lambda outer, name: getattr(outer, name, None), module.split(".")[1:], tf)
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
    """Functions that take their tensors as one list."""
    return _table(module, names, lambda function, /, **given: function(_take_positional(given), **given))
