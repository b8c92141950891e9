"""jax.custom_vjp and jax.custom_jvp."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._arguments import Arguments, is_float
from .recorder import Recorder, Sighting


class Weak(np.ndarray):
    """The values of a weakly typed array. A callback must not make one of JAX's own."""

    weak_type = True


def copy(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return leaf.copy()
    return (
        leaf if not is_float(leaf) else np.array(leaf).view(Weak if getattr(leaf, "weak_type", False) else np.ndarray)
    )


def is_jaxs(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).split(".")[0] == "jax"


def keep_traces_clean() -> Callable[[], bool]:
    """A graph that the program asks for, to export or to look at, gets no callback. The result tells whether one is
    being traced. A context of JAX's keeps such traces apart from the others in its caches."""
    from jax._src import pjit

    if not hasattr(jax, "make_user_context") or not hasattr(pjit, "jit_trace"):
        return lambda: False
    is_asked_for, plain_trace = jax.make_user_context(False), pjit.jit_trace

    @functools.wraps(plain_trace)
    def trace(*args: Any, **kwargs: Any) -> Any:
        with is_asked_for(True):
            return plain_trace(*args, **kwargs)

    pjit.jit_trace = trace
    type(jax.jit(abs)).trace = trace
    return lambda: bool(is_asked_for.value)


def install(recorder: Recorder) -> None:
    is_clean_trace = keep_traces_clean()

    def record(custom: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inner = getattr(custom.fun, "func", custom.fun)
        op = getattr(inner, "__name__", "custom").strip("<>")
        if is_jaxs(inner) or not recorder.notices(op):
            return
        rule = getattr(custom, "bwd", None) or getattr(custom, "jvp", None)
        sighting = Sighting(op, "jax", custom, inner if is_jaxs(rule) else rule)
        with recorder.harmless(sighting):
            arguments = Arguments(custom, args, kwargs)
            traced = {name: leaf for name, leaf in arguments.leaves.items() if isinstance(leaf, jax.core.Tracer)}
            # What has no tracer is not differentiated.
            sighting.wrt = [name for name, leaf in traced.items() if is_float(leaf)]
            if not sighting.wrt or not recorder.wants(sighting, recorder.name_of(sighting, args, kwargs)[0]):
                return
            if is_clean_trace():
                return recorder.skip_traced(sighting, "it was only traced, for export, lowering or its shapes")
            weak = {name for name, leaf in traced.items() if leaf.weak_type}

            def receive(values: dict[str, Any]) -> None:
                with recorder.harmless(sighting):
                    arrays = {name: np.asarray(value) for name, value in values.items()}
                    arrays.update({name: arrays[name].view(Weak) for name in weak})
                    recorder.record(sighting, *arguments.rebuilt(arrays), copy)

            # Under jit the values exist only when the compiled code runs.
            recorder.check_at_exit()
            jax.debug.callback(receive, traced)

    for kind in (jax.custom_vjp, jax.custom_jvp):

        @functools.wraps(kind.__call__)
        def call(custom: Any, *args: Any, _plain: Any = kind.__call__, **kwargs: Any) -> Any:
            record(custom, args, kwargs)
            return _plain(custom, *args, **kwargs)

        kind.__call__ = call
