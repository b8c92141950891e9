"""Where a sparse tensor's values lie. A case's input is those values, and the op gets the framework's own tensor that
holds them. Repro scripts contain the source of these classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..framework import Native
from ..wire.channel import Json
from ..wire.tensors import Array


class NotFiniteOutside(ArithmeticError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the gradient of {name} holds NaN or an infinity outside its pattern")
        self.input = name


class Pattern:
    """Each framework has a subclass. `indices` has one row of coordinates for each entry, counted in blocks."""

    formats: tuple[str, ...] = ()
    helpers: tuple[Any, ...] = ()  # What a repro script needs besides.
    MOST_DENSE = 1 << 20  # Elements. A larger result is summed into bins, by its flat index.
    BINS = 262139  # A prime, so that no row lines up with another.

    def __init__(
        self, format: str, shape: Any, indices: Any, block: Any = (), batch_dims: int = 0, coalesced: bool = False
    ) -> None:
        self.format, self.shape, self.indices = format, tuple(map(int, shape)), np.asarray(indices)
        self.block, self.batch_dims, self.coalesced = tuple(block), batch_dims, coalesced
        self.count, self.width = self.indices.shape
        self.value_shape = (self.count, *self.block, *self.shape[self.width :])
        self.name = "a sparse input"
        self.original: Native = None  # The user's tensor, which may have more to it than a spec can say.
        self.known: dict[str, Any] = {}

    @staticmethod
    def is_sparse(value: Any) -> bool:
        return False

    @classmethod
    def of(cls, tensor: Native) -> tuple[Pattern, Native]:
        """The pattern of a user's tensor, and its stored values in the shape that the pattern gives them."""
        raise NotImplementedError

    def holding(self, values: Native) -> Native:
        """The gradient passes through to the values."""
        raise NotImplementedError

    @classmethod
    def as_array(cls, result: Native) -> tuple[Native, Any]:
        """The dense array that a result stands for, and a function that says where in it something is stored. In
        place of that, None means that a gradient can flow back from everywhere."""
        raise NotImplementedError

    @staticmethod
    def within(array: Native, stored: Array) -> Native:
        """With zeros where nothing is stored."""
        raise NotImplementedError

    @classmethod
    def binned(cls, dense: Native) -> Native:
        raise NotImplementedError

    @classmethod
    def upstream(cls, result: Native, dy: Any) -> Native:
        """For a backward pass that is written by hand: what it is given,"""
        return dy

    @classmethod
    def gradient_for(cls, pattern: Any, gradient: Native) -> Native:
        """and what becomes of what it returns for an input, which may have no pattern."""
        return gradient

    def lack(self) -> str | None:
        """Why the framework has no such tensor, if it has none."""
        return None

    @classmethod
    def places_in_array(cls, coordinates: Any, shape: Any, arange: Any) -> tuple[Any, tuple[int, ...]]:
        """Where the elements of a result's entries go in its array, and that array's shape. They may be traced."""
        is_binned, width = math.prod(shape) > cls.MOST_DENSE, coordinates.shape[1]
        steps = [math.prod(shape[axis + 1 :]) for axis in range(width)]
        starts = 0 * arange(len(coordinates))
        for axis, step in enumerate(steps):
            starts = starts + coordinates[:, axis] * (step % cls.BINS if is_binned else step)
        places = starts[:, None] + arange(math.prod(shape[width:]))[None]
        return (places % cls.BINS, (cls.BINS,)) if is_binned else (places, tuple(shape))

    def coordinates(self) -> Array:
        """With each block taken apart."""
        if not self.block:
            return self.indices.astype(np.int64, copy=False)
        scale, inside = np.ones(self.width, np.int64), np.zeros((math.prod(self.block), self.width), np.int64)
        scale[-2:], inside[:, -2:] = self.block, np.indices(self.block).reshape(2, -1).T
        return (self.indices[:, None] * scale + inside).reshape(-1, self.width)

    def keys(self) -> Array:
        """The flat index in the dense array of each element of the values."""
        if "keys" not in self.known:
            coordinates, inner = self.coordinates(), math.prod(self.shape[self.width :])
            keys = np.zeros(len(coordinates), np.int64)
            for axis in range(self.width):
                keys = keys * self.shape[axis] + coordinates[:, axis]
            self.known["keys"] = keys if inner == 1 else (keys[:, None] * inner + np.arange(inner)).reshape(-1)
        return np.asarray(self.known["keys"])

    def is_distinct(self) -> bool:
        if "is_distinct" not in self.known:
            keys = self.keys()
            self.known["is_distinct"] = (keys[1:] > keys[:-1]).all() or np.diff(np.sort(keys)).all()
        return bool(self.known["is_distinct"])

    def matching(self, other: Pattern) -> tuple[Array, int, Array] | None:
        """How to read another tensor at this one's places: the slot that each of its elements adds to, how many slots
        there are, and the slot of each of ours. None if its values are ours as they are."""
        if np.array_equal(other.keys(), self.keys()) and self.is_distinct():
            return None
        present, slots = np.unique(other.keys(), return_inverse=True)
        own = np.searchsorted(present, self.keys())
        own[np.append(present, -1)[own] != self.keys()] = len(present)
        return slots, len(present) + 1, own

    def batched(self) -> tuple[Array | None, tuple[int, ...]]:
        """The order that puts each batch's entries together, if they are not, and the shape that they then have."""
        batch = self.shape[: self.batch_dims]
        axes = list(range(self.batch_dims))
        if self.format != "coo":
            axes += [self.width - 1, self.width - 2] if self.format in ("csc", "bsc") else [-2, -1]
        order = np.lexsort([self.indices[:, axis] for axis in reversed(axes)]) if axes else np.arange(self.count)
        is_in_order = np.array_equal(order, np.arange(self.count))
        return None if is_in_order else order, (*batch, self.count // max(math.prod(batch), 1))

    def compressed(self) -> tuple[Array | None, Array, Array]:
        """That order, where each row or column starts, and the other coordinate. A bad coordinate stays bad."""
        if "compressed" not in self.known:
            order, shape = self.batched()
            side = int(self.format in ("csc", "bsc"))
            entries = (self.indices if order is None else self.indices[order]).reshape(*shape, self.width)
            lines = np.arange(self.grid()[side - 2] + 1)
            starts = np.zeros((*shape[:-1], len(lines)), self.indices.dtype)
            for batch in np.ndindex(*shape[:-1]):
                starts[batch] = np.searchsorted(entries[batch][:, side - 2], lines)
            self.known["compressed"] = order, starts, entries[..., -1 - side].copy()
        return tuple(self.known["compressed"])

    @classmethod
    def from_compressed(cls, format: str, shape: Any, starts: Array, others: Array, block: Any = ()) -> Any:
        """An entry that no row holds is given the row past the last."""
        batch, each = others.shape[:-1], others.shape[-1]
        entries = np.empty((*others.shape, len(batch) + 2), others.dtype)
        side = int(format in ("csc", "bsc"))
        for place in np.ndindex(*batch):
            entries[place][:, :-2] = place
            ends = np.bincount(starts[place][1:].clip(0, each), minlength=each + 1)
            entries[place][:, side - 2] = ends[:each].cumsum()
        entries[..., -1 - side] = others
        pattern = cls(format, shape, entries.reshape(-1, len(batch) + 2), block, len(batch))
        pattern.known["compressed"] = None, starts, others
        return pattern

    def grid(self) -> tuple[int, ...]:
        """What each coordinate stays below."""
        sides = (1,) * (self.width - len(self.block)) + self.block
        return tuple(size // side for size, side in zip(self.shape, sides))

    def fits_a_spec(self) -> bool:
        is_inside = not self.count or ((self.indices.min(0) >= 0) & (self.indices.max(0) < self.grid())).all()
        return bool(is_inside and math.prod(self.shape) < 1 << 63 and (self.format == "coo" or self.is_distinct()))

    def keys_of_a_spec(self) -> Json:
        """All but the indices."""
        keys: Json = {"format": self.format, "shape": list(self.shape), "dense_dims": len(self.shape) - self.width}
        if self.block:
            keys["block"] = list(self.block)
        if self.format == "coo":
            is_ordered = bool((np.diff(self.keys()) > 0).all())
            keys.update(batch_dims=self.batch_dims, coalesced=self.coalesced and is_ordered)
        return keys
