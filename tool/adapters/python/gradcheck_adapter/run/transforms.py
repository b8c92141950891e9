"""A function under forward mode, vmap, compilation or autocast, for any framework. `tools` are that framework's
`Framework.tools`. Repro scripts contain the source of these functions."""

from __future__ import annotations

from typing import Any

from ..framework import Function, Native
from .passes import Tensors, gradients

Tools = dict[str, Function]
Results = tuple[list[Native], list[Native]]


def tangents_of(tools: Tools, f: Function, t: Tensors, wrt: list[str], tangents: list[Native]) -> list[Native]:
    return list(tools["jvp"](lambda *xs: f({**t, **dict(zip(wrt, xs))}), [t[name] for name in wrt], tangents))


def mixed_second_gradients(
    tools: Tools, f: Function, t: Tensors, wrt: list[str], dys: list[Native], ddxs: list[Native], around: str
) -> list[Native]:
    for_dys = tangents_of(tools, f, t, wrt, ddxs)
    if around == "gradient":

        def gradient(point: Tensors) -> list[Native]:
            found = gradients(tools["vjp"], f, point, wrt, dys, again=True)[1]
            return [point[name] * 0 if g is None else g for name, g in zip(wrt, found)]

        for_inputs = tangents_of(tools, gradient, t, wrt, ddxs)
    else:
        used = [k for k, dy in enumerate(dys) if dy is not None and for_dys[k] is not None]

        def moves(point: Tensors) -> list[Native]:
            found = tangents_of(tools, f, point, wrt, ddxs)
            return [found[k] for k in used]

        for_inputs = gradients(tools["vjp"], moves, t, wrt, [dys[k] for k in used])[1] if used else [None] * len(wrt)
    return [*for_inputs, *(None if dy is None else move for dy, move in zip(dys, for_dys))]


def pure_gradient(tools: Tools, f: Function, wrt: list[str], count: int) -> Function:
    def both(t: Tensors, given: Tensors) -> tuple[list[Native], Tensors]:
        dys = [given.get(str(k)) for k in range(count)]
        outputs, found = gradients(tools["pure_vjp"], f, t, wrt, dys, again=True)
        return list(outputs), {name: g for name, g in zip(wrt, found) if g is not None}

    return both


def batched_op(tools: Tools, f: Function, t: Tensors, other: Any, wrt: list[str], dys: Any, axes: Any) -> Results:
    stack, member = tools["stack"], tools["member"]
    # An input without a batch axis gets the sum of both members' gradients, so they are then one point.
    is_whole = other is not None and all(name in axes for name in wrt)
    batch = {**t, **{name: stack([(other if is_whole else t)[name], t[name]], axis) for name, axis in axes.items()}}

    def mapped(u: Tensors) -> list[Native]:
        over = tools["vmap"](lambda *xs: list(f({**u, **dict(zip(axes, xs))})), list(axes.values()))
        return list(over(*[u[name] for name in axes]))

    def own_share(name: str, g: Native) -> Native:
        if g is None or name not in axes:
            return g
        return member(g, axes[name], 1) if is_whole else member(g, axes[name], 0) + member(g, axes[name], 1)

    if dys is None:
        return [member(y, 0, 1) for y in mapped(batch)], []
    dys = [None if dy is None else stack([-dy, dy if is_whole else dy + dy], 0) for dy in dys]
    outputs, found = gradients(tools["vjp"], mapped, batch, wrt, dys)
    return [member(y, 0, 1) for y in outputs], [own_share(name, g) for name, g in zip(wrt, found)]


def batched_gradient(tools: Tools, f: Function, t: Tensors, other: Any, wrt: list[str], dys: Any, axes: Any) -> Results:
    stack, member = tools["stack"], tools["member"]
    given = {str(k): stack([-dy, dy], 0) for k, dy in enumerate(dys) if dy is not None}
    if not axes and "batched_vjp" in tools:
        outputs, found = gradients(tools["batched_vjp"], f, t, wrt, [given.get(str(k)) for k in range(len(dys))])
        return outputs, [None if g is None else member(g, 0, 1) for g in found]
    both = pure_gradient(tools, f, wrt, len(dys))
    over = tools["vmap"](
        lambda *xs: both({**t, **dict(zip(axes, xs))}, dict(zip(given, xs[len(axes) :]))),
        [*axes.values(), *[0] * len(given)],
    )
    batch = [stack([(other or t)[name], t[name]], axis) for name, axis in axes.items()]
    outputs, named = over(*batch, *given.values())
    return [member(y, 0, 1) for y in outputs], [member(named[name], 0, 1) if name in named else None for name in wrt]


def transformed(tools: Tools, f: Function, t: Tensors, other: Any, wrt: list[str], dys: Any, transform: Any) -> Results:
    way, around = transform["way"], transform["around"]
    if way == "vmap":
        axes = {name: min(transform["axis"], len(t[name].shape)) for name in transform["batched"]}
        return (batched_op if around == "op" else batched_gradient)(tools, f, t, other, wrt, dys, axes)
    if around == "gradient":
        given = {str(k): dy for k, dy in enumerate(dys) if dy is not None}
        outputs, named = tools[way](pure_gradient(tools, f, wrt, len(dys)))(t, given)
        return outputs, [named.get(name) for name in wrt]
    wrapped = tools[way](f)
    if dys is None:
        return wrapped({**t, **{name: tools["track"](t[name]) for name in wrt if "track" in tools}}), []
    outputs, found = gradients(tools["vjp"], wrapped, t, wrt, dys)
    return outputs, found
