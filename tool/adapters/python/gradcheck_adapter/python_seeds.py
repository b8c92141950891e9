"""Seeds the generators of Python and NumPy, which costs more than a small op: for each call only once the op
has been seen to use them, and until then once for each request."""

from __future__ import annotations

import functools
import random

import numpy as np

from .passes import seed_python


@functools.cache
def first_draws(seed: int) -> tuple[float, float]:
    return random.Random(seed).random(), np.random.RandomState(seed).random_sample()


class PythonSeeds:
    def __init__(self) -> None:
        self.are_used = False
        self.current: int | None = None

    def start_call(self, seed: int) -> None:
        if self.are_used or self.current is None:
            seed_python(seed)
            self.current = seed

    def end_request(self) -> bool:
        """True if its calls did not all start from their seeds, and so must be made again."""
        seed, self.current = self.current, None
        if seed is None or self.are_used:
            return False
        self.are_used = (random.random(), np.random.random_sample()) != first_draws(seed)
        return self.are_used
