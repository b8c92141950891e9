"""JAX."""

from __future__ import annotations

import sys
from typing import Any

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.outline import Members, Outline


def jax_members(value: Any) -> Members | None:
    import sys

    if not (trees := sys.modules.get("jax.tree_util")):
        return None
    children, shape = trees.tree_flatten_with_path(value, lambda node: node is not value)
    if trees.treedef_is_leaf(shape):
        return None
    return [(trees.keystr(path).strip(".[]'<>"), child) for path, child in children], shape.unflatten


class Jax(Outline):
    name = pip_package = "jax"
    packages = ("jax", "jaxlib")
    oldest = "0.5"
    takes_plain_arrays = has_watch = has_places = True
    has_modules = False
    checkers = ("jax.test_util", "jax.test_util", ("check_grads",))
    namespaces = """jax.image jax.lax jax.lax.linalg jax.nn jax.numpy jax.numpy.fft jax.numpy.linalg jax.ops jax.scipy.fft
        jax.scipy.linalg jax.scipy.ndimage jax.scipy.signal jax.scipy.special jax.experimental.sparse"""
    members_of = staticmethod(jax_members)

    def is_traced(self, tensor: Native) -> bool:
        return isinstance(tensor, sys.modules["jax"].core.Tracer)

    def holds_arrays(self, function: Function) -> bool:
        jax = sys.modules.get("jax")
        return jax is not None and any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(function))


OUTLINE = Jax()
