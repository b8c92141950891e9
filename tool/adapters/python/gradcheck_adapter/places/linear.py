"""The linear map that a backward pass claims, where it cannot be transposed by differentiating it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..wire.tensors import Array
from .stops import BadStop

MOST_ENTRIES = 20_000_000
MOST_ROWS = 20_000


def tabulated(name: str, back: Callable[[Array], Array], outputs: int, epsilon: float) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the Jacobian behind `back`, which maps a flat dy to a flat gradient."""
    slopes = back(np.ones(outputs))
    if slopes.size % outputs == 0:
        # Most such ops work element by element.
        rows, dy = np.arange(slopes.size) % outputs, np.random.default_rng(0).uniform(-2, 2, outputs)
        if np.allclose(back(dy), slopes * dy[rows], 64 * epsilon, 0):
            return rows, np.arange(slopes.size), slopes
    parts, entries = [], 0
    for row in range(outputs):
        gradient = back(np.eye(1, outputs, row)[0])
        columns = np.flatnonzero(gradient)
        entries += columns.size
        if entries > MOST_ENTRIES or outputs > MOST_ROWS:
            raise BadStop(
                f"stops: the backward pass of {name} is not differentiable in dy and does not work element by element,"
                f" and with {outputs} outputs it is too large to be tabulated; use a smaller input"
            )
        parts.append((np.full(columns.size, row), columns, gradient[columns]))
    rows, columns, values = map(np.concatenate, zip(*parts))
    return rows, columns, values
