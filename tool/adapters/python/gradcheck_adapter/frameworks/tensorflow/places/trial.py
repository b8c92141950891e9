"""Puts the ops of TensorFlow code on a tape, each with its registered gradient."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import backprop

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.places.flows import Flows
from gradcheck_adapter.places.stops import Cut, Forward, Tensors
from gradcheck_adapter.places.tape import Gradients, Node, Tape
from gradcheck_adapter.places.trial import Passes
from gradcheck_adapter.wire.tensors import Array

from ..target import to_numpy
from .calls import Calls, Custom, is_float
from .cuts import Cuts


def pullback(backward: Function, outputs: list[Native], dys: Gradients) -> Gradients:
    given = [
        (tf.zeros_like(y) if is_float(y) else None) if dy is None else tf.cast(tf.constant(dy), y.dtype)
        for y, dy in zip(outputs, dys)
    ]
    found = backward(*given)
    return [None if g is None else to_numpy(g) for g in (found if isinstance(found, (list, tuple)) else [found])]


class Trial(Calls):
    def __init__(self, cuts: Cuts, flows: Flows, by_module: bool) -> None:
        super().__init__()
        self.cuts, self.flows = cuts, flows
        self.tape = Tape(flows, self.to_array, is_float)
        self.leaves: list[Node] = []
        self.held: Collection[Cut] = ()

    def to_array(self, tensor: Native) -> Array:
        with self.cuts.unseen():
            array: Array = to_numpy(tensor)
        return array

    def differentiate(self, passes: Passes, held: Collection[Cut]) -> list[Array | None]:
        self.tape.is_recording = True
        outputs = passes.forward(lambda f, inputs: self.forward(f, inputs, held))
        return self.tape.backward(self.nodes_of(outputs), passes.dys(), self.leaves)

    def forward(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        def watched(inputs: Tensors) -> list[Native]:
            with self.watching(inputs, self.cuts.wrt) as self.leaves:
                return f(inputs)

        self.held = held
        return self.cuts.holding(watched, inputs, held)

    def nodes_of(self, tensors: list[Native]) -> list[Node]:
        return [self.nodes.get(id(x)) or Node(x) for x in tensors]

    def meet_op(self, name: str, inputs: list[Native], attributes: Any, outputs: list[Native]) -> list[Node]:
        def backward(*dys: Native) -> Any:
            return backprop._gradient_function(name, attributes, len(inputs), inputs, outputs, dys, None, "")

        def suspect() -> Any:
            return self.flows.suspect("op", self.stack.site(), name)

        back = functools.partial(pullback, backward, outputs)
        return self.tape.note(self.stack.key(name), suspect, self.nodes_of(inputs), outputs, back)

    def meet_custom(self, custom: Custom) -> Any:
        if not any(map(self.is_tracked, custom.inputs)):
            return custom.result
        is_meant = any(cut.kind == "rule" and cut.value.custom[:2] == custom[:2] for cut in self.held)
        kind, definition = ("op", None) if custom.is_tensorflows() else ("rule", custom.definition)
        suspect = None if is_meant else lambda: self.flows.suspect(kind, self.stack.site(definition), custom.name)
        # A stop that is meant has put other tensors in their place.
        outputs = [y for y in tf.nest.flatten(custom.result) if tf.is_tensor(y)] if is_meant else custom.outputs
        back = functools.partial(pullback, custom.backward, outputs)
        self.track(
            outputs, self.tape.note(self.stack.key(custom.name), suspect, self.nodes_of(custom.inputs), outputs, back)
        )
        return custom.result
