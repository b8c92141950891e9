"""Gives each call tensors of its own."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable

import numpy as np

from ..framework import Framework, Native
from ..wire.tensors import Array

WORTH_REUSING = 1 << 15  # Bytes.


class Copies:
    """A large one takes the memory of another that nothing refers to any more. The allocator would fill that twice
    over, which is meant for the op's own results."""

    def __init__(self, framework: Framework) -> None:
        self.tensor, self.adopt = framework.tensor, framework.adopt
        self.blocks: list[tuple[Array, Callable[[], Array | None]]] = []

    def __call__(self, array: Array, dtype: str) -> Native:
        if self.adopt is None or dtype == "bfloat16":
            return self.tensor(array, dtype)
        return self.adopt(self.laid_out(array, None))

    def laid_out(self, array: Array, layout: str | None) -> Array:
        if layout == "transposed":
            copy = self.blank(array.shape[::-1], array).T
        elif layout == "strided":
            pairs = self.blank((*array.shape, 2), array)
            pairs.fill(1)
            copy = pairs[..., 0]
        elif array.nbytes < WORTH_REUSING:
            return array.copy()
        else:
            copy = self.blank(array.shape, array)
        copy[...] = array
        return copy

    def blank(self, shape: tuple[int, ...], like: Array) -> Array:
        size = math.prod(shape) * like.itemsize
        if size < WORTH_REUSING:
            return np.empty(shape, like.dtype)
        free = [k for k, (block, user) in enumerate(self.blocks) if block.size == size and user() is None]
        block = self.blocks.pop(free[-1])[0] if free else np.empty(size, np.uint8)
        # Through a memoryview, so that views of the array keep the array alive, and not only the block.
        array = np.frombuffer(block.data, like.dtype)
        self.blocks.append((block, weakref.ref(array)))
        return array.reshape(shape)
