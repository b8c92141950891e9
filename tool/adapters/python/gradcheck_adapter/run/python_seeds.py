"""Seeds the generators of Python and NumPy, which costs more than a small op: for each call only once the op
has been seen to use them. Until then, a draw after each request shows that nothing else has drawn."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterator

import numpy as np

from .passes import seed_python


@functools.cache
def first_draws(seed: int) -> list[tuple[float, float]]:
    of_python, of_numpy = random.Random(seed), np.random.RandomState(seed)
    return [(of_python.random(), of_numpy.random_sample()) for _ in range(64)]


class PythonSeeds:
    def __init__(self) -> None:
        self.are_used = False
        self.draws_to_come: Iterator[tuple[float, float]] = iter(())
        self.next_draws: tuple[float, float] | None = None

    def start_call(self, seed: int) -> None:
        if self.are_used:
            seed_python(seed)
        elif self.next_draws is None:
            seed_python(seed)
            self.draws_to_come = iter(first_draws(seed))
            self.next_draws = next(self.draws_to_come)

    def end_request(self) -> bool:
        """True if its calls did not all start from their seeds, and so must be made again."""
        if self.are_used or self.next_draws is None:
            return False
        self.are_used = (random.random(), np.random.random_sample()) != self.next_draws
        self.next_draws = next(self.draws_to_come, None)
        return self.are_used
