"""Reverse mode over NumPy ops whose gradients the user wrote as `NAME_vjp`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..framework import Function
from ..wire.tensors import Array
from .binding import Binding
from .passes import flatten, shaped_like
from .program import Program, Step


def backward_of(program: Program, step: Step) -> tuple[Function, Binding]:
    op = program.user_ops.get(f"{step.op}_vjp")
    if op is None:
        raise NotImplementedError(f"the file has no function {step.op}_vjp")
    return op.function, step.bind(op.function, given_first=1)


class Tape:
    """One forward pass, and the backward passes that follow it."""

    def __init__(self, program: Program, inputs: dict[str, Array], seed: int = 0) -> None:
        self.program = program
        self.values = program.start(inputs, seed)
        self.results, outputs = zip(*[step.apply(self.values) for step in program.steps])
        self.outputs = [np.array(output) for output in outputs[-1]]

    def backward(self, wrt: list[str], dys: list[Array | None]) -> list[Array | None]:
        steps, sparse = self.program.steps, self.program.sparse
        sums: dict[str, Any] = {}
        for step, result in zip(reversed(steps), reversed(self.results)):
            if step is not steps[-1]:
                dys = [sums.get(name, np.zeros_like(self.values[name])) for name in step.outs]
            elif sparse.has_results:
                dys = [sparse.kind.upstream(y, dy) for y, dy in zip(flatten(result, True), dys)]
            function, binding = backward_of(self.program, step)
            returned = binding.call(function, step.arguments(self.values), shaped_like(result, iter(dys)))
            if not isinstance(returned, dict):
                raise TypeError(f"{step.op}_vjp must return {{input name: gradient}}, not {type(returned).__name__}")
            for parameter, source in step.sources.items():
                gradient = returned.get(parameter)
                if gradient is not None:
                    gradient = sparse.kind.gradient_for(sparse.patterns.get(source), gradient)
                    sums[source] = sums[source] + gradient if source in sums else gradient
        # Copies, since the next pass may reuse the memory.
        found = [np.array(sums[name]) if name in sums else None for name in wrt]
        return [g + 0j if g is not None and np.iscomplexobj(self.values[name]) else g for name, g in zip(wrt, found)]
