"""tf.custom_gradient."""

from __future__ import annotations

import functools
import sys
from typing import Any

import tensorflow as tf

from .._arguments import Arguments
from .recorder import Recorder, Sighting


def copy(tensor: Any) -> Any:
    return tf.constant(tensor.numpy()) if tf.is_tensor(tensor) else tensor


def is_final_graph() -> bool:
    """XLA cannot run a call back into Python, and a saved model must not hold one."""
    from tensorflow.python.ops import control_flow_util
    from tensorflow.python.saved_model import save_context

    return bool(
        save_context.in_save_context() or control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())
    )


def install(recorder: Recorder) -> None:
    def record(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not recorder.is_on() or str(getattr(f, "__module__", "")).split(".")[0] in ("tensorflow", "keras"):
            return
        sighting = Sighting(getattr(f, "__name__", "custom").strip("<>"), "tensorflow", tf.custom_gradient(f), f)
        with recorder.harmless(sighting):
            arguments = Arguments(f, args, kwargs)
            names = [name for name, leaf in arguments.leaves.items() if tf.is_tensor(leaf)]

            def receive(*values: Any) -> list[Any]:
                with recorder.harmless(sighting):
                    recorder.record(sighting, *arguments.rebuilt(dict(zip(names, values))), copy)
                return []

            if tf.executing_eagerly():
                receive(*[arguments.leaves[name] for name in names])
            elif is_final_graph():
                recorder.skip(sighting, "it was traced for XLA or for a saved model")
            else:
                recorder.check_at_exit()
                tf.py_function(receive, [tf.stop_gradient(arguments.leaves[name]) for name in names], [])

    def watched(plain: Any, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        record(f, args, kwargs)
        return plain(f, args, kwargs)

    module = sys.modules["tensorflow.python.ops.custom_gradient"]
    for name in ("_eager_mode_decorator", "_graph_mode_decorator"):
        setattr(module, name, functools.partial(watched, getattr(module, name)))
