"""What a framework provides to watch its ops, besides its `Cuts`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from ..framework import Native
from ..wire.tensors import Array
from .stops import Cut, Forward, Tensors

Around = Callable[[Forward, Tensors], list[Native]]  # Runs a function on its inputs, in some way.


class Passes(NamedTuple):
    """The failed call. Its forward pass goes through what each function is given."""

    forward: Callable[[Around], list[Native]]
    both: Callable[[Around], list[Native]]  # Gives the framework's own gradients.
    dys: Callable[[], list[Native]]
    wrt: list[str]


class Trial(Protocol):
    """Is made of the framework's `Cuts`, the `Flows`, and whether modules stand in place of ops."""

    def differentiate(self, passes: Passes, held: Collection[Cut]) -> list[Array | None]:
        """Gives the flows their spans, and returns the gradients."""

    def forward(self, f: Forward, inputs: Tensors, held: Collection[Cut]) -> list[Native]:
        """Gives the flows their readings."""
