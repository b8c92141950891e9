"""tf.custom_gradient."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

import tensorflow as tf
from gradcheck._watch.recorder import Recorder, Sighting

from gradcheck_adapter.run.arguments import Arguments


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
    here = threading.local()
    kind = type(tf.function(lambda: None))
    plain_trace = kind.get_concrete_function

    @functools.wraps(plain_trace)
    def get_concrete_function(*args: Any, **kwargs: Any) -> Any:
        """A graph that the program asks for gets no call back into Python."""
        before, here.is_asked_for = getattr(here, "is_asked_for", False), True
        try:
            return plain_trace(*args, **kwargs)
        finally:
            here.is_asked_for = before

    kind.get_concrete_function = get_concrete_function

    def record(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        op = getattr(f, "__name__", "custom").strip("<>")
        if str(getattr(f, "__module__", "")).split(".")[0] in ("tensorflow", "keras") or not recorder.notices(op):
            return
        sighting = Sighting(op, "tensorflow", tf.custom_gradient(f), f)
        with recorder.harmless(sighting):
            arguments = Arguments(f, args, kwargs)
            names = [name for name, leaf in arguments.leaves.items() if tf.is_tensor(leaf)]

            def receive(*values: Any) -> list[Any]:
                with recorder.harmless(sighting):
                    recorder.record(sighting, *arguments.rebuilt(dict(zip(names, values))), copy)
                return []

            if tf.executing_eagerly():
                receive(*[arguments.leaves[name] for name in names])
            elif is_final_graph() or getattr(here, "is_asked_for", False):
                recorder.skip_traced(sighting, "it was only traced, for XLA, a saved model or a concrete function")
            else:
                recorder.check_at_exit()
                tf.py_function(receive, [tf.stop_gradient(arguments.leaves[name]) for name in names], [])

    def watched(plain: Any, f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        record(f, args, kwargs)
        return plain(f, args, kwargs)

    module = sys.modules["tensorflow.python.ops.custom_gradient"]
    for name in ("_eager_mode_decorator", "_graph_mode_decorator"):
        setattr(module, name, functools.partial(watched, getattr(module, name)))
