"""jax.custom_vjp and jax.custom_jvp."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from .._arguments import Arguments
from .recorder import Recorder, Sighting


def is_jaxs(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).split(".")[0] == "jax"


def install(recorder: Recorder) -> None:
    def record(custom: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inner = getattr(custom.fun, "func", custom.fun)
        if not recorder.is_on() or is_jaxs(inner):
            return
        rule = getattr(custom, "bwd", None) or getattr(custom, "jvp", None)
        source = inner if is_jaxs(rule) else rule
        sighting = Sighting(getattr(inner, "__name__", "custom").strip("<>"), "jax", custom, source)
        with recorder.harmless(sighting):
            arguments = Arguments(custom, args, kwargs)
            traced = {name: leaf for name, leaf in arguments.leaves.items() if isinstance(leaf, jax.core.Tracer)}

            def receive(values: dict[str, Any]) -> None:
                with recorder.harmless(sighting):
                    arrays = {name: np.asarray(value) for name, value in values.items()}
                    recorder.record(sighting, *arguments.rebuilt(arrays), np.array)

            # Under jit the values exist only when the compiled code runs. With no tracer, nothing is differentiated.
            if traced:
                recorder.check_at_exit()
                jax.debug.callback(receive, traced)

    for kind in (jax.custom_vjp, jax.custom_jvp):

        @functools.wraps(kind.__call__)
        def call(custom: Any, *args: Any, _plain: Any = kind.__call__, **kwargs: Any) -> Any:
            record(custom, args, kwargs)
            return _plain(custom, *args, **kwargs)

        kind.__call__ = call
