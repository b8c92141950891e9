"""Eager JAX compiles a loop or a branch anew whenever it meets one, since its body is a new closure. A function
that is seen to do so is traced once, and its jaxpr is then run op by op, which gives the same bits."""

from __future__ import annotations

import functools
import threading
from typing import Any

import jax
import jax.extend
import numpy as np

from gradcheck_adapter.errors import let_through
from gradcheck_adapter.framework import Function

COMPILED = "/jax/core/compile/backend_compile_duration"


class Compilations(threading.local):
    count = 0


@functools.cache
def compilations() -> Compilations:
    counter = Compilations()

    def listen(event: str, *_: Any, **__: Any) -> None:
        counter.count += event == COMPILED

    jax.monitoring.register_event_duration_secs_listener(listen)
    return counter


def traced(function: Function, args: tuple[Any, ...]) -> Function:
    jaxpr, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*args)
    run, tree = jax.extend.core.jaxpr_as_fun(jaxpr), jax.tree.structure(shapes)
    return lambda *given: tree.unflatten(run(*jax.tree.leaves(given)))


def are_same(a: Any, b: Any) -> bool:
    return jax.tree.structure(a) == jax.tree.structure(b) and all(
        np.asarray(x).tobytes() == np.asarray(y).tobytes() for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b))
    )


class Replays:
    """Lasts as long as its program. A key stands for a function, and for all that it closes over."""

    def __init__(self) -> None:
        self.known: dict[Any, Function | None] = {}  # None for one that was called once.
        self.plain: set[Any] = set()

    def __call__(self, key: Any, function: Function, *args: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        key = (key, tree, *[(leaf.shape, leaf.dtype) for leaf in leaves])
        if replay := self.known.get(key):
            return replay(*args)
        counter = compilations()
        before = counter.count
        result = function(*args)
        if key in self.known and key not in self.plain and counter.count > before:
            self.plain.add(key)
            try:
                replay = traced(function, args)
                self.known[key] = replay if are_same(replay(*args), result) else None
            except Exception as error:
                let_through(error)  # Otherwise it needs its values, and goes on as it was.
        self.known.setdefault(key, None)
        return result
