"""Sees each op and each custom gradient of TensorFlow code, and follows which tensors take a gradient."""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.framework import op_callbacks

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.places.sites import Frame, Stack, folder_of
from gradcheck_adapter.places.stops import Tensors
from gradcheck_adapter.places.tape import Node

TENSORFLOW = (folder_of(tf),)
RECOMPUTING = [code for code in inspect.unwrap(tf.recompute_grad).__code__.co_consts if inspect.iscode(code)]


def hidden_files() -> tuple[str, ...]:
    keras = sys.modules.get("keras")
    passing_on = ("backend", "ops", "utils", "layers/layer.py", "models") if keras else ()
    return (*TENSORFLOW, *(folder_of(keras, "src", part) for part in passing_on))


def is_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and (value.dtype.is_floating or value.dtype.is_complex)


class Custom(NamedTuple):
    """One call of a custom gradient, as the tape has it."""

    name: str
    definition: Frame | None  # Of the backward function.
    inputs: list[Native]
    outputs: list[Native]
    backward: Function
    result: Any

    def is_tensorflows(self) -> bool:
        return self.definition is None or self.definition.file.startswith(TENSORFLOW)


class Calls:
    def __init__(self) -> None:
        self.depth = 0
        self.is_in_custom = False
        self.nodes: dict[int, Node] = {}  # Of the tensors that take a gradient, and of the variables' handles.
        self.kept: list[Native] = []
        self.stack: Stack

    def meet_op(self, name: str, inputs: list[Native], attributes: Any, outputs: list[Native]) -> list[Node]:
        """One of its inputs takes a gradient."""
        return [Node(y, is_float(y)) for y in outputs]

    def meet_custom(self, custom: Custom) -> Any:
        raise NotImplementedError

    def is_tracked(self, value: Any) -> bool:
        return id(value) in self.nodes

    def is_mine(self) -> bool:
        return not self.depth and threading.get_ident() == self.thread and tf.executing_eagerly()

    def track(self, tensors: list[Native], nodes: list[Node]) -> None:
        self.kept += tensors  # So that their ids stay theirs.
        self.nodes.update((id(tensor), node) for tensor, node in zip(tensors, nodes) if node.is_tracked)

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def on_op(self, kind: str | bytes, inputs: Any, attributes: Any, outputs: Any, graph: Any = None, **_: Any) -> None:
        name = tf.compat.as_str(kind)
        # A custom gradient reads its variables before it is recorded.
        is_seen = graph is None and (not self.depth or (name == "ReadVariableOp" and self.is_in_custom))
        if is_seen and outputs and name != "StopGradient" and any(map(self.is_tracked, inputs)):
            was_in_custom, self.is_in_custom = self.is_in_custom, False
            with self.unseen():
                self.track(list(outputs), self.meet_op(name, list(inputs), attributes, list(outputs)))
            self.is_in_custom = was_in_custom

    def on_custom(self, plain: Function, f: Function, args: Any, kwargs: Any) -> Any:
        if not self.is_mine():
            return plain(f, args, kwargs)
        if getattr(f, "__code__", None) in RECOMPUTING:  # It runs as plain code.
            return inspect.getclosurevars(f).nonlocals["f"](*args, **kwargs)
        seen: dict[str, Any] = {}
        plain_record = record.record_operation

        def recorded(name: str, outputs: Any, inputs: Any, backward: Function, *more: Any) -> Any:
            seen.update(inputs=list(inputs), outputs=list(outputs), backward=backward)  # Its own comes last.
            return plain_record(name, outputs, inputs, backward, *more)

        self.is_in_custom = True
        try:
            with self.unseen(), mock.patch.object(record, "record_operation", recorded):
                result = plain(f, args, kwargs)
        finally:
            self.is_in_custom = False
        cells = dict(zip(seen["backward"].__code__.co_freevars, seen["backward"].__closure__))
        definition = Frame.defining(cells["grad_fn"].cell_contents if "grad_fn" in cells else f)
        with self.unseen():
            return self.meet_custom(Custom(getattr(f, "__name__", "custom"), definition, result=result, **seen))

    @contextlib.contextmanager
    def watching(self, inputs: Tensors, wrt: list[str]) -> Iterator[list[Node]]:
        """Gives the nodes of the inputs. A `tf.function` runs eagerly meanwhile."""
        module = sys.modules["tensorflow.python.ops.custom_gradient"]
        plain, was_eager, callback = module._eager_mode_decorator, tf.config.functions_run_eagerly(), self.on_op
        xs = [inputs[name] for name in wrt]
        leaves = [Node(tf.convert_to_tensor(x), True) for x in xs]
        self.track([getattr(x, "handle", x) for x in xs], leaves)
        self.stack, self.thread = Stack(hidden_files()), threading.get_ident()
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                mock.patch.object(module, "_eager_mode_decorator", lambda *a: self.on_custom(plain, *a))
            )
            stack.callback(tf.config.run_functions_eagerly, was_eager)
            tf.config.run_functions_eagerly(True)
            if leaves:
                op_callbacks.add_op_callback(callback)
                stack.callback(op_callbacks.remove_op_callback, callback)
            stack.callback(self.stack.outer.clear)
            yield leaves
