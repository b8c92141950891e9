"""jax.custom_vjp and jax.custom_jvp."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from gradcheck._watch.recorder import Recorder, Sighting

from gradcheck_adapter.run.arguments import Arguments, is_float

from .usage import Usage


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
    return str(getattr(function, "__module__", "")).split(".")[0] in ("jax", "gradcheck", "gradcheck_adapter")


def keep_traces_clean() -> Callable[[], bool]:
    """A graph that the program asks for, to export or to look at, gets no callback. The result tells whether one is
    being traced. A context of JAX's keeps such traces apart from the others in its caches."""
    from jax._src import pjit

    if not hasattr(jax, "make_user_context") or not hasattr(pjit, "jit_trace"):
        return keep_traces_clean_without_a_context()
    is_asked_for, plain_trace = jax.make_user_context(False), pjit.jit_trace

    @functools.wraps(plain_trace)
    def trace(*args: Any, **kwargs: Any) -> Any:
        with is_asked_for(True):
            return plain_trace(*args, **kwargs)

    pjit.jit_trace = trace
    type(jax.jit(abs)).trace = trace
    return lambda: bool(is_asked_for.value)


def keep_traces_clean_without_a_context() -> Callable[[], bool]:
    """An older JAX has no context for users. This setting is part of its caches' keys, and only compiling reads it."""
    from jax._src import config, pjit

    marker, plain_infer = config.jax_xla_profile_version, pjit._infer_params

    @functools.wraps(plain_infer)
    def infer(*args: Any, **kwargs: Any) -> Any:
        is_asked_for = sys._getframe(1).f_code.co_name.removeprefix("jit_") in ("trace", "eval_shape")
        with marker(-1) if is_asked_for else contextlib.nullcontext():
            return plain_infer(*args, **kwargs)

    pjit._infer_params = infer
    return lambda: bool(marker.value == -1)


def install(recorder: Recorder) -> None:
    is_clean_trace = keep_traces_clean()

    usages: dict[tuple[str, Any], Usage] = {}

    def record(custom: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], Any] | None:
        """Returns what the result is to pass through."""
        inner = getattr(custom.fun, "func", custom.fun)
        op = getattr(inner, "__name__", "custom").strip("<>")
        if is_jaxs(inner) or not recorder.notices(op):
            return None
        rule = getattr(custom, "bwd", None) or getattr(custom, "jvp", None)
        sighting = Sighting(op, "jax", custom, inner if is_jaxs(rule) else rule)
        with recorder.harmless(sighting):
            arguments = Arguments(custom, args, kwargs)
            traced = {name: leaf for name, leaf in arguments.leaves.items() if isinstance(leaf, jax.core.Tracer)}
            # What has no tracer is not differentiated.
            floats = {name: leaf for name, leaf in traced.items() if is_float(leaf)}
            if not floats:
                return None
            if is_clean_trace():
                recorder.skip_traced(sighting, "it was only traced, for export, lowering or its shapes")
                return None
            sighting.wrt, key = list(floats), (recorder.name_of(sighting, args, kwargs)[0], sighting.place)
            if recorder.wants(sighting, key[0]):
                if isinstance(custom, jax.custom_vjp):
                    sighting.narrow = usages.setdefault(key, Usage()).narrowed
                send_values(sighting, arguments, traced)
            return functools.partial(usages[key].observe, floats) if key in usages else None
        return None

    def send_values(sighting: Sighting, arguments: Arguments, traced: dict[str, Any]) -> None:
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
            observe = record(custom, args, kwargs)
            result = _plain(custom, *args, **kwargs)
            return observe(result) if observe else result

        kind.__call__ = call
