"""JAX's transformations."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from gradcheck_adapter.framework import Function, Native


def jvp(f: Function, xs: list[Native], tangents: list[Native]) -> list[Native]:
    return [None if move.dtype == jax.dtypes.float0 else move for move in jax.jvp(f, xs, tangents)[1]]


def vmap(f: Function, axes: list[int]) -> Any:
    return jax.vmap(f, tuple(axes))


def stack(tensors: list[Native], axis: int) -> Native:
    # On the host, since each new shape of a JAX call is compiled first.
    import numpy

    return jnp.asarray(numpy.stack(tensors, axis))


def member(batch: Native, axis: int, k: int) -> Native:
    import numpy

    return numpy.take(numpy.asarray(batch), k, axis)


def compiled(f: Function) -> Any:
    return jax.jit(f)


TOOLS: dict[str, Function] = {"jvp": jvp, "vmap": vmap, "stack": stack, "member": member, "compile": compiled}
