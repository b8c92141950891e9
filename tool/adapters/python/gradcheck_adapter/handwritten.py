"""Reverse mode over NumPy ops whose gradients the user wrote as `NAME_vjp`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .program import Function, Step, as_list
from .tensors import Array


def gradients(
    steps: list[Step],
    user_ops: dict[str, Function],
    inputs: dict[str, Array],
    wrt: list[str],
    dys: list[Array | None],
) -> tuple[list[Array], list[Array | None]]:
    values = dict(inputs)
    results = []
    for step in steps:
        results.append(step.function(**step.arguments(values)))
        step.store(as_list(results[-1]), values)
    outputs = [np.array(output) for output in as_list(results[-1])]

    sums: dict[str, Any] = {}
    for step, result in zip(reversed(steps), reversed(results)):
        if step is not steps[-1]:
            dys = [sums.get(name, np.zeros_like(values[name])) for name in step.outs]
        backward = user_ops.get(f"{step.op}_vjp")
        if backward is None:
            raise NotImplementedError(f"the file has no function {step.op}_vjp")
        returned = backward(dys if isinstance(result, (list, tuple)) else dys[0], **step.arguments(values))
        if not isinstance(returned, dict):
            raise TypeError(f"{step.op}_vjp must return {{input name: gradient}}, not {type(returned).__name__}")
        for parameter, source in step.sources.items():
            gradient = returned.get(parameter)
            if gradient is not None:
                sums[source] = sums[source] + gradient if source in sums else gradient
    return outputs, [sums.get(name) for name in wrt]
