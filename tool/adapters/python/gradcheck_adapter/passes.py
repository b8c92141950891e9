"""Ways to run a function, for any framework. Repro scripts contain the source of these functions, so they
import what they use. `f` maps a dict of tensors to a list of outputs."""

from __future__ import annotations

from typing import Any

from .framework import Function, Native

Tensors = dict[str, Native]


def flatten(result: Any, keep_numbers: bool = False) -> list[Native]:
    import dataclasses

    if dataclasses.is_dataclass(result) and not hasattr(result, "dtype") and not isinstance(result, dict):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if hasattr(result, "keys") and hasattr(result, "values"):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return [tensor for item in result for tensor in flatten(item, keep_numbers)]
    is_tensor = hasattr(result, "dtype") and hasattr(result, "shape")
    return [result] if is_tensor or (keep_numbers and isinstance(result, (int, float))) else []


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


def seed_python(number: int) -> None:
    import random

    import numpy

    random.seed(number)
    numpy.random.seed(number)


def gradients(vjp: Function, f: Function, t: Tensors, wrt: list[str], dys: list[Native], earlier: Any = None) -> Any:
    return vjp(lambda *xs: f({**t, **dict(zip(wrt, xs))}), [t[name] for name in wrt], dys, False, earlier)


def interleaved(
    vjp: Function, f: Function, points: list[Tensors], wrt: list[str], dys: list[list[Native]], own: int
) -> Any:
    count = len(wrt)

    def both(*xs: Native) -> list[Native]:
        return [y for k, t in enumerate(points) for y in f({**t, **dict(zip(wrt, xs[k * count :]))}, k != own)]

    found = vjp(both, [t[name] for t in points for name in wrt], dys[0] + dys[1])[1]
    return found[own * count : (own + 1) * count]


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
