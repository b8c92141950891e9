"""What `masked=False` means to torch's checker: an element that a sparse input does not store is a zero like any other,
and the gradient must be right there too."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from gradcheck_adapter.errors import NotCheckable
from gradcheck_adapter.framework import Function, Native

from .sparse import TorchPattern

MOST_ELEMENTS = 1 << 22


class Unmasked(TorchPattern):
    """It has every element. The op gets the user's own pattern for as long as all the others are zero."""

    def __init__(self, tensor: Native) -> None:
        own, values = TorchPattern.of(tensor)
        grid = own.grid()
        everywhere = np.indices(grid, own.indices.dtype).reshape(len(grid), int(np.prod(grid))).T
        super().__init__(own.format, own.shape, everywhere, own.block, own.batch_dims, True)
        self.own, self.values = own, values.detach()
        self.rows = torch.as_tensor(np.ravel_multi_index(tuple(own.indices.T), grid), device=values.device)
        self.sums = self.values.new_zeros(self.value_shape).index_add(0, self.rows, self.values)
        self.repeats = self.rows.bincount()[self.rows].reshape(-1, *[1] * (values.dim() - 1))
        self.places = torch.from_numpy(self.keys()).to(values.device)

    def dense(self) -> Native:
        return self.sums.new_zeros(self.shape).put(self.places, self.sums).requires_grad_()

    def build(self, values: Native) -> Native:
        if values.index_fill(0, self.rows, 0).any():
            return super().build(values)
        shares = values[self.rows] / self.repeats
        # Repeated entries keep their own parts of their sum.
        return self.own.build(shares + (self.values - self.sums[self.rows] / self.repeats).to(values.dtype))


def unmasked(function: Function, args: tuple[Any, ...], wrt: list[int]) -> tuple[Function, tuple[Any, ...]]:
    """The same call, with a dense argument for each sparse one that is differentiated."""
    sparse = [k for k in wrt if "sparse" in str(args[k].layout)]
    if any(args[k].numel() > MOST_ELEMENTS for k in sparse):
        raise NotCheckable(
            f"without masked=True, a sparse input counts as dense, and has over {MOST_ELEMENTS} elements"
        )
    patterns = {k: Unmasked(args[k]) for k in sparse if args[k].sparse_dim() > 0}

    @functools.wraps(function, updated=())
    def call(*given: Any) -> Any:
        held = {k: p.holding(given[k].take(p.places).reshape(p.value_shape)) for k, p in patterns.items()}
        return function(*[held.get(k, x) for k, x in enumerate(given)])

    return call if patterns else function, tuple(
        patterns[k].dense() if k in patterns else x for k, x in enumerate(args)
    )
