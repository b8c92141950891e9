"""How a user's function is given its arguments."""

from __future__ import annotations

import functools
import gc
import inspect
import weakref
from inspect import Parameter
from typing import Any, NamedTuple

from ..framework import Function
from ..frameworks import OUTLINES

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_known: weakref.WeakKeyDictionary[Function, list[Parameter]] = weakref.WeakKeyDictionary()


class Binding(NamedTuple):
    """The names that go by position, in their order. The rest go by keyword."""

    positional: list[str]
    defaults: dict[str, Any]  # For parameters that the case leaves out, but that come before one that it gives.

    def call(self, function: Function, arguments: dict[str, Any], *first: Any) -> Any:
        rest = {**self.defaults, **arguments}
        return function(*first, *[rest.pop(name) for name in self.positional], **rest)


def parameters_of(function: Function) -> list[Parameter] | None:
    """Those of the function that does the work, behind whatever object wraps it. None if there is no telling."""
    if inspect.isfunction(function):
        if function not in _known:
            try:
                _known[function] = list(inspect.signature(function).parameters.values())
            except (TypeError, ValueError):  # It wraps one that is written in C.
                return parameters_of(inspect.unwrap(function))
        return _known[function]
    for outline in OUTLINES.values():
        if body := outline.body_of(function):
            return (parameters_of(body[0]) or [])[body[1] :]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    if any(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        return parameters
    if isinstance(function, functools.partial):
        return parameters or None  # The function inside has those that are given already, too.
    # A module has a method for it, and a wrapper written in C++, such as mx.custom_function, holds it first.
    methods = [getattr(function, name) for name in ("forward", "call") if hasattr(function, name)]
    inner = methods or [held for held in gc.get_referents(function) if inspect.isfunction(held)]
    return parameters_of(inner[0]) if inner and not inspect.ismethod(function) else parameters or None


def accepts(function: Function, name: str) -> bool:
    parameters = parameters_of(function)
    return parameters is None or any(p.name == name or p.kind is p.VAR_KEYWORD for p in parameters)


def names_of(function: Function) -> list[str] | None:
    parameters = parameters_of(function)
    return parameters and [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]  # type: ignore[return-value]


def takes_keywords(function: Function) -> bool:
    """A Keras layer takes only its tensors by position."""
    return not inspect.isroutine(function) and hasattr(function, "call")


def misfit(function: Function, binding: Binding, given: list[str]) -> str | None:
    """Why the signature does not take these arguments, if it does not."""
    parameters = parameters_of(function)
    if parameters is None:
        return None
    unknown = [name for name in given if name not in binding.positional and not accepts(function, name)]
    missing = [
        p.name for p in parameters if p.default is p.empty and p.name in {*(names_of(function) or ())} - {*given}
    ]
    faults = [f"has no parameter '{name}'" for name in unknown] + [f"needs '{name}'" for name in missing]
    if not faults:
        return None
    return f"{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])} {' and '.join(faults)}"


def bind(function: Function, inputs: list[str], attributes: list[str], given_first: int = 0) -> Binding:
    """By position wherever the signature allows: tf.custom_gradient, jax.vmap and their like treat a keyword
    argument as a constant."""
    parameters = (parameters_of(function) or [])[given_first:]
    slots = [p for p in parameters if p.kind in POSITIONAL]
    last_input = max((k for k, p in enumerate(slots) if p.name in inputs), default=-1)
    binding = Binding([], {})
    for k, parameter in enumerate(slots[: last_input + 1] if takes_keywords(function) else slots):
        if parameter.name not in inputs and parameter.name not in attributes:
            if k > last_input or parameter.default is Parameter.empty:
                return binding
            binding.defaults[parameter.name] = parameter.default
        binding.positional.append(parameter.name)
    kinds = {p.kind for p in parameters}
    if Parameter.VAR_POSITIONAL in kinds and Parameter.VAR_KEYWORD not in kinds:
        named = {p.name for p in parameters if p.kind is not p.VAR_POSITIONAL}
        binding.positional.extend(name for name in inputs if name not in named)
    return binding
