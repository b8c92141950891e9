"""What takes a value off TensorFlow's tape: `stop_gradient`, a conversion to NumPy or to a number, and an assignment
to a variable."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_array_ops, gen_resource_variable_ops

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.places.linear import tabulated
from gradcheck_adapter.places.stops import Cut, Forward, Tensors
from gradcheck_adapter.places.tape import Node

from .calls import Calls, Custom, is_float

# Each takes the value at this position.
EXITS = (
    (gen_array_ops, "stop_gradient", 0),
    (ops._EagerTensorBase, "_numpy", 0),
    # NumPy reads a tensor's memory without calling any method.
    *((np, name, 0) for name in ("array", "asarray", "asanyarray", "ascontiguousarray")),
    *((gen_resource_variable_ops, f"assign{how}_variable_op", 1) for how in ("", "_add", "_sub")),
)


def flat(tensors: list[Native]) -> Native:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def split(vector: Native, like: list[Native]) -> list[Native]:
    parts = tf.split(vector, [tensor.shape.num_elements() for tensor in like])
    return [tf.reshape(part, tensor.shape) for part, tensor in zip(parts, like)]


class LinearMap:
    """A custom gradient as the linear map that it claims at the checked point."""

    def __init__(self, custom: Custom, moving: list[int]) -> None:
        self.custom, self.moving = custom, moving
        self.point = [custom.inputs[k] for k in moving]
        self.outputs = list(filter(is_float, custom.outputs))
        self.table: Any = None

    def back(self, dy: Native) -> Native:
        parts = iter(split(dy, self.outputs))
        found = self.custom.backward(*[next(parts) if is_float(y) else None for y in self.custom.outputs])
        gradients = [found[k] for k in self.moving]
        return flat([tf.zeros_like(x) if g is None else tf.convert_to_tensor(g) for g, x in zip(gradients, self.point)])

    def ahead(self, v: Native) -> Native:
        dy = tf.zeros_like(flat(self.outputs))
        if self.table is None:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(dy)
                gradient = self.back(dy)
            if (pushed := tape.gradient(gradient, dy, v)) is not None:
                return pushed
            epsilon = float(np.finfo(dy.dtype.as_numpy_dtype).eps)
            self.table = tabulated(
                self.custom.name, lambda u: self.back(tf.cast(u, dy.dtype)).numpy(), len(dy), epsilon
            )
        rows, columns, values = self.table
        return tf.math.unsorted_segment_sum(tf.cast(values, v.dtype) * tf.gather(v, columns), rows, len(dy))

    def apply(self, live: Custom) -> Any:
        xs = [live.inputs[k] for k in self.moving]
        if [(x.shape, x.dtype) for x in xs] != [(x.shape, x.dtype) for x in self.point]:
            return live.result
        moves = split(self.ahead(flat(xs) - flat(self.point)), self.outputs)
        new = {id(y): y0 + move for y, y0, move in zip(filter(is_float, live.outputs), self.outputs, moves)}
        return tf.nest.map_structure(lambda y: new.get(id(y), y), live.result)


class Cuts(Calls):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[Cut] = []
        self.idle_names: set[str] = set()
        self.by_key: dict[Any, Cut] = {}
        self.held: dict[Any, Cut] | None = None  # None while it records.
        self.wrt: list[str] = []

    def record(self, f: Forward, inputs: Tensors, wrt: list[str]) -> list[Native]:
        self.wrt, self.point = wrt, [np.array(inputs[name]) for name in wrt]
        try:
            with self.watching(inputs, wrt), self.guarding_exits():
                return f(inputs)
        finally:
            self.nodes, self.kept = {}, []

    def hold(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        # At the point itself, to hold a cut changes nothing, so the user's own call is the one that is checked.
        is_at_point = all(np.array_equal(inputs[name], x) for name, x in zip(self.wrt, self.point))
        return f(inputs) if is_at_point and all(cut.kind == "cut" for cut in held) else self.holding(f, inputs, held)

    def holding(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        self.held = {key: cut for key, cut in self.by_key.items() if cut in held}
        with self.watching(inputs, []), self.guarding_exits():
            return f(inputs)

    @contextlib.contextmanager
    def guarding_exits(self) -> Iterator[None]:
        def guarded(name: str, plain: Function, position: int) -> Function:
            @functools.wraps(plain)
            def call(*args: Any, **kwargs: Any) -> Any:
                if len(args) <= position or not is_float(args[position]) or not self.is_mine():
                    return plain(*args, **kwargs)
                with self.unseen():
                    return plain(*args[:position], self.leave(name, args[position]), *args[position + 1 :], **kwargs)

            return call

        def wrap(tensor: Native, array: Any, *_: Any) -> Any:
            """NumPy calls this with the result of a ufunc."""
            array = self.leave("ufunc", tensor, array) if array.dtype.kind in "fc" and self.is_mine() else array
            return array[()] if not array.shape else array

        def function(tensor: Native, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
            args = tf.nest.map_structure(lambda x: np.asarray(x) if is_float(x) else x, args)
            return getattr(op, "_implementation", op)(*args, **kwargs)

        with contextlib.ExitStack() as stack:
            for owner, name, position in EXITS:
                stack.enter_context(mock.patch.object(owner, name, guarded(name, getattr(owner, name), position)))
            for name, method in ("__array_wrap__", wrap), ("__array_function__", function):
                stack.enter_context(mock.patch.object(ops._EagerTensorBase, name, method, create=True))
            yield

    def leave(self, name: str, tensor: Native, result: Any = None) -> Any:
        """What goes on in place of the tensor, or of the result that NumPy has made of it."""
        key, value = self.stack.key(name), tensor if result is None else result
        if self.held is not None:
            fixed = self.held[key].value if key in self.held else value
            return copy_of(fixed) if (fixed.shape, fixed.dtype) == (value.shape, value.dtype) else value
        site = self.stack.site()
        if self.is_tracked(tensor):
            self.add(key, Cut("cut", site, site.names(), value=copy_of(value)))
        else:
            self.idle_names |= site.names()
        return value

    def add(self, key: Any, cut: Cut) -> None:
        self.by_key[key] = cut
        self.found.append(cut)

    def meet_custom(self, custom: Custom) -> Any:
        key = self.stack.key(f"rule {custom.name}")
        if self.held is not None:
            return self.held[key].value.apply(custom) if key in self.held else custom.result
        moving = [k for k, x in enumerate(custom.inputs) if self.is_tracked(x)]
        if moving and not custom.is_tensorflows():
            site = self.stack.site(custom.definition)
            self.add(key, Cut("rule", site, {custom.name}, "a custom gradient", LinearMap(custom, moving)))
        self.idle_names.add(custom.name)
        self.track(custom.outputs, [Node(y, bool(moving) and is_float(y)) for y in custom.outputs])
        return custom.result


def copy_of(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
