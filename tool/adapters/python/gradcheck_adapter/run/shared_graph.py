"""Backward passes on the graph of one forward pass. Most calls of a check are these, so they take the shortest
way; whatever goes wrong in one is run again as a plain call."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from ..errors import Unsupported
from ..framework import Function, Native
from ..wire.tensors import Value, same_bits
from .call import Call
from .passes import Tensors


class SharedGraph(Call):
    def native(self, name: str, value: Value | None, layout: str | None) -> Native:
        adopt = self.framework.adopt
        if value is None or adopt is None or value.dtype == "bfloat16":
            return super().native(name, value, layout)
        array = value.array
        if layout == "broadcast" and array.size > 1:
            first = array.flat[:1]
            if not (array == first).all():
                return super().native(name, value, layout)
            copy = first.copy()
            self.watched.append((name, copy, first))
            return adopt(np.ndarray(array.shape, array.dtype, copy, 0, (0,) * array.ndim))
        copy = self.program.copy.laid_out(array, layout if array.size > 1 else None)
        self.watched.append((name, copy, array))
        return adopt(copy)

    def changes(self, first: int) -> list[str]:
        to_numpy = self.framework.to_numpy
        return [
            name
            for name, copy, array in self.watched[first:]
            if not same_bits(copy if type(copy) is np.ndarray else to_numpy(copy), array)
        ]

    def record(self, t: Tensors, seed: int) -> tuple[list[Native], Function]:
        """The outputs of a forward pass, and its backward pass."""
        pullback, wrt = self.framework.pullback, self.request["wrt"]
        assert pullback is not None
        if self.program.frees_storage:
            raise Unsupported("a second backward pass would read storage that has been freed")

        def forward(*xs: Native) -> list[Native]:
            inputs = t.copy()
            inputs.update(zip(wrt, xs))
            return self.program(inputs, seed)

        outputs, back = pullback(forward, [t[name] for name in wrt])
        return outputs, functools.partial(self.framework.replays(), "backward", back)

    def results(self) -> Iterator[tuple[list[Native], list[Native], list[str]]]:
        """For each query: the outputs, the gradients, and what has been changed."""
        other = self.companion_inputs() if "companion" in self.request else None
        pending = [other and self.record(other, 1)]
        outputs, back = self.record(self.inputs, 0)
        pending.append(other and self.record(other, 1))
        queries, kept = self.request["queries"], len(self.watched)
        unread = []
        for query in queries:
            gradients = back(self.dys(query))
            is_last = query is queries[-1]
            unread.append(
                (outputs, gradients, self.changes(0 if is_last else kept) if self.framework.has_mutable_tensors else [])
            )
            del self.watched[kept:]
            # The first gradients wait for the next, which may be written to the same memory.
            if is_last or query is not self.query:
                yield from unread
                unread.clear()
