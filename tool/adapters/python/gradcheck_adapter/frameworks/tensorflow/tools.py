"""TensorFlow's transformations."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from gradcheck_adapter.framework import Function, Native


def jvp(f: Function, xs: list[Native], tangents: list[Native]) -> list[Native]:
    with tf.autodiff.ForwardAccumulator(xs, tangents) as accumulator:
        outputs = f(*xs)
    moves = [accumulator.jvp(y) if y.dtype.is_floating or y.dtype.is_complex else None for y in outputs]
    return [None if move is None else tf.convert_to_tensor(move) for move in moves]


def vmap(f: Function, axes: list[int]) -> Function:
    def over(*xs: Native) -> Any:
        orders = [[axis, *(a for a in range(len(x.shape)) if a != axis)] for x, axis in zip(xs, axes)]
        return tf.vectorized_map(lambda row: f(*row), list(map(tf.transpose, xs, orders)), warn=False)

    return over


def stack(tensors: list[Native], axis: int) -> Native:
    return tf.stack(tensors, axis)


def member(batch: Native, axis: int, k: int) -> Native:
    return tf.unstack(tf.convert_to_tensor(batch), axis=axis)[k]


def compiled(f: Function) -> Any:
    return tf.function(f, jit_compile=True)


TOOLS: dict[str, Function] = {"jvp": jvp, "vmap": vmap, "stack": stack, "member": member, "compile": compiled}
