"""Ways to run a function, for any framework. Repro scripts contain the source of these functions, so they
import what they use. `f` maps a dict of tensors to a list of outputs."""

from __future__ import annotations

from typing import Any

from ..framework import Function, Native
from ..frameworks import BY_PACKAGE, CONTAINER_READERS

Tensors = dict[str, Native]


def flatten(result: Any, keep_numbers: bool = False, outer: tuple[int, ...] = ()) -> list[Native]:
    if type(result).__name__ == "Tensor" and type(result).__module__ in BY_PACKAGE:
        return [result]  # Older compilers cannot trace the tests below, and then lose the gradient.
    is_array = hasattr(result, "shape") and hasattr(result, "dtype") and not isinstance(result, (dict, list, tuple))
    if is_array and type(result).__module__.partition(".")[0] in BY_PACKAGE:
        return [result]
    if result is None or isinstance(result, (int, float, str)):
        return [result] if keep_numbers and isinstance(result, (int, float)) else []
    import dataclasses
    import sys

    if isinstance(result, (list, tuple)):
        members = list(result)
    elif hasattr(result, "keys") and hasattr(result, "values"):
        members = list(result.values())
    elif dataclasses.is_dataclass(result) and not isinstance(result, type):
        members = [getattr(result, field.name) for field in dataclasses.fields(result)]
    elif known := next(filter(None, (read(result) for read in CONTAINER_READERS)), None):
        members = [member for _, member in known[0]]
    elif is_array:
        return [result]
    elif callable(result) or id(result) in outer or len(outer) > 8 or isinstance(result, type(sys)):
        return []
    else:  # Such as a namespace or a distribution.
        members, keep_numbers, outer = list(getattr(result, "__dict__", {}).values()), False, (*outer, id(result))
    return [tensor for member in members for tensor in flatten(member, keep_numbers, outer)]


def shaped_like(result: Any, tensors: Any) -> Any:
    import dataclasses

    if dataclasses.is_dataclass(result) and not isinstance(result, dict):
        result = vars(result)
    if hasattr(result, "keys"):
        return {key: shaped_like(item, tensors) for key, item in result.items()}
    if isinstance(result, (list, tuple)):
        items = [shaped_like(item, tensors) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else items
    return next(tensors) if flatten(result, True) else None


def nested(flat: dict[str, Any]) -> dict[str, Any]:
    def assemble(members: dict[str, Any]) -> dict[str, Any]:
        heads = dict.fromkeys(name.split(".")[0] for name in members)
        parts = {
            head: {name[len(head) + 1 :]: value for name, value in members.items() if name.startswith(head + ".")}
            for head in heads
        }
        return {head: members[head] if head in members else listed(assemble(parts[head])) for head in heads}

    def listed(members: dict[str, Any]) -> Any:
        numbers = [str(k) for k in range(len(members))]
        return [members[k] for k in numbers] if members.keys() == set(numbers) else members

    return assemble(flat)


def as_parts(array: Any) -> Any:
    import numpy

    return numpy.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def seed_python(number: int) -> None:
    import random

    import numpy

    random.seed(number)
    numpy.random.seed(number)


def gradients(
    vjp: Function, f: Function, t: Tensors, wrt: list[str], dys: list[Native], earlier: Any = None, again: bool = False
) -> Any:
    return vjp(lambda *xs: f({**t, **dict(zip(wrt, xs))}), [t[name] for name in wrt], dys, again, earlier)


def interleaved(
    vjp: Function, pullback: Any, f: Function, points: list[Tensors], wrt: list[str], dys: list[list[Native]], own: int
) -> Any:
    found, pending = [], []

    def outer(t: Tensors) -> list[Native]:
        outputs = f(t, own != 0)
        found.append(gradients(vjp, lambda other: f(other, own != 1), points[1], wrt, dys[1])[1])
        if pullback and not own:  # Nested calls end in the order of a stack, so one more is left open.
            other = points[1]
            pending.append(pullback(lambda *xs: f({**other, **dict(zip(wrt, xs))}, True), [other[n] for n in wrt]))
        return list(outputs)

    first = gradients(vjp, outer, points[0], wrt, dys[0])[1]
    return found[-1] if own else first


def second_gradients(
    vjp: Function, f: Function, t: Tensors, wrt: list[str], dys: list[Native], ddxs: list[Native]
) -> list[Native]:
    def gradient(*args: Native) -> list[Native]:
        given = iter(args[len(wrt) :])
        upstream = [None if dy is None else next(given) for dy in dys]
        found = vjp(lambda *xs: f({**t, **dict(zip(wrt, xs))}), list(args[: len(wrt)]), upstream, True)[1]
        return [x * 0 if g is None else g for g, x in zip(found, args)]

    xs = [t[name] for name in wrt]
    found = iter(vjp(gradient, [*xs, *(dy for dy in dys if dy is not None)], ddxs)[1])
    return [None if value is None else next(found) for value in [*xs, *dys]]
