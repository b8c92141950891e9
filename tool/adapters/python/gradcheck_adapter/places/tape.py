"""A backward pass made of the framework's own gradient of each op, for frameworks that have no hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

import numpy as np

from ..errors import let_through
from ..framework import Native
from ..wire.tensors import Array
from .flows import Flows, Span, Suspect, is_finite

Gradients = list[Optional[Array]]


@dataclass(eq=False)
class Node:
    value: Native
    is_tracked: bool = False
    nan_source: Span | None = None


class Entry(NamedTuple):
    key: Any
    span: Span | None  # None for what only moves values about.
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    pullback: Callable[[Gradients], Gradients]


class Tape:
    def __init__(self, flows: Flows, to_array: Callable[[Native], Array], is_float: Callable[[Native], bool]) -> None:
        self.flows, self.to_array, self.is_float = flows, to_array, is_float
        self.is_recording = False
        self.entries: list[Entry] = []

    def note(
        self,
        key: Any,
        suspect: Callable[[], Suspect] | None,
        inputs: Sequence[Node],
        results: Sequence[Native],
        pullback: Callable[[Gradients], Gradients],
    ) -> list[Node]:
        """Of an op with an input that is tracked."""
        outputs = [Node(y, self.is_float(y)) for y in results]
        span = None
        if not self.is_recording:
            if end := self.flows.begin_reading(key, [x.value for x in inputs], self.to_array):
                end(results)
            return outputs
        source = next(filter(None, (x.nan_source for x in inputs)), None)
        if suspect:
            span = self.flows.spans[key] = Span(
                suspect(), [None] * len(inputs), [None] * len(outputs), nan_source=source
            )
            span.constants = [k for k, x in enumerate(inputs) if not x.is_tracked and self.is_float(x.value)]
        for y in outputs:
            if y.is_tracked and not is_finite(self.to_array(y.value)):
                y.nan_source = source or span
        self.entries.append(Entry(key, span, inputs, outputs, pullback))
        return outputs

    def backward(self, outputs: Sequence[Node], dys: Sequence[Native], leaves: Sequence[Node]) -> Gradients:
        gradients: dict[Node, Array] = {}

        def add(nodes: Sequence[Node], arrays: Gradients) -> None:
            for node, array in zip(nodes, arrays):
                if array is not None and node.is_tracked:
                    gradients[node] = gradients[node] + array if node in gradients else array

        add(outputs, [None if dy is None else self.to_array(dy) for dy in dys])
        while self.entries:
            entry = self.entries.pop()
            got = [gradients.pop(y, None) for y in entry.outputs]
            if any(dy is not None for dy in got):
                add(entry.inputs, self.pull(entry, got) if entry.span else entry.pullback(got))
        return [gradients.get(x) for x in leaves]

    def pull(self, entry: Entry, got: Gradients) -> Gradients:
        span, flows = entry.span, self.flows
        assert span
        span.got = got
        try:
            given = [g if x.is_tracked else None for x, g in zip(entry.inputs, entry.pullback(got))]
            if any(g is not None and g.shape != tuple(x.value.shape) for x, g in zip(entry.inputs, given)):
                raise ValueError("a gradient has the wrong shape")
        except Exception as error:
            let_through(error)
            flows.thrower = flows.as_kind("throws", span)
            raise
        span.given = given
        span.makes_nan = not all(map(is_finite, given)) and all(map(is_finite, got))
        if span.makes_nan and flows.mends(entry.key):
            return [None if g is None else np.where(np.isfinite(g), g, 0) for g in given]
        return given
