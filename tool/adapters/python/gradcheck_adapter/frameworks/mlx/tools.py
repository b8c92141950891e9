"""MLX's transformations."""

from __future__ import annotations

from typing import Any

import mlx.core as mx

from gradcheck_adapter.framework import Function, Native


def jvp(f: Function, xs: list[Native], tangents: list[Native]) -> list[Native]:
    is_float: list[bool] = []

    def floats(*args: Native) -> list[Native]:
        outputs = f(*args)
        is_float.extend(mx.issubdtype(y.dtype, mx.inexact) for y in outputs)
        return [y for y, wanted in zip(outputs, is_float) if wanted]

    moves = iter(mx.jvp(floats, xs, tangents)[1])
    return [next(moves) if wanted else None for wanted in is_float]


def vmap(f: Function, axes: list[int]) -> Any:
    return mx.vmap(f, tuple(axes))


def stack(tensors: list[Native], axis: int) -> Native:
    return mx.stack(tensors, axis)


def member(batch: Native, axis: int, k: int) -> Native:
    return batch[(slice(None),) * axis + (k,)]


def compiled(f: Function) -> Function:
    def call(*args: Any) -> Any:
        mx.enable_compile()
        try:
            return mx.compile(f)(*args)
        finally:
            mx.disable_compile()

    return call


TOOLS: dict[str, Function] = {"jvp": jvp, "vmap": vmap, "stack": stack, "member": member, "compile": compiled}
