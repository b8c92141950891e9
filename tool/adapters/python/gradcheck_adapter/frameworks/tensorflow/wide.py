"""Keeps a TensorFlow function in float64, whatever it casts to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf
from tensorflow.python.ops import gen_math_ops

from gradcheck_adapter.framework import Native

BY_PRECISION = [tf.float64, tf.float32, tf.float16, tf.bfloat16]


@contextlib.contextmanager
def casts_to(choose: Callable[[Any], Any]) -> Iterator[None]:
    """`choose` gets the dtype of each cast of floats to floats. A `tf.function` runs eagerly meanwhile, so that it
    keeps no trace of this."""
    cast = gen_math_ops.cast

    def chosen(x: Native, dtype: Any, *args: Any, **kwargs: Any) -> Native:
        return cast(x, choose(dtype) if dtype in BY_PRECISION and x.dtype in BY_PRECISION else dtype, *args, **kwargs)

    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with mock.patch.object(gen_math_ops, "cast", chosen):
            yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


class TensorFlowWidener:
    knows_sides = False

    def __init__(self) -> None:
        self.has_acted = self.wants_record = self.has_adapted = False

    def record(self, inputs: list[Native], run: Callable[[], list[Native]]) -> str:
        seen = [tf.float64]

        def noted(dtype: Any) -> Any:
            seen.append(dtype)
            return dtype

        with casts_to(noted):
            run()
        return str(max(seen, key=BY_PRECISION.index).name)

    @contextlib.contextmanager
    def widened(self, takes_sides: bool) -> Iterator[None]:
        convert = tf.convert_to_tensor

        def wide(dtype: Any) -> Any:
            self.has_acted = self.has_acted or dtype != tf.float64
            return tf.float64

        def converted(value: Any, *args: Any, **kwargs: Any) -> Native:
            """Keras makes its constants in its layers' own dtype."""
            tensor = convert(value, *args, **kwargs)
            return tf.cast(tensor, wide(tensor.dtype)) if tensor.dtype in BY_PRECISION[1:] else tensor

        with casts_to(wide), mock.patch.object(tf, "convert_to_tensor", converted):
            yield
