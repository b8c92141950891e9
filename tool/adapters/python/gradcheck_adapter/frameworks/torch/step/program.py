"""A step that can be run again and again: the user's own function, or the record of one that has run."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.sites import Site, folder_of, frames_from, is_plumbing
from gradcheck_adapter.wire.channel import Json

from ..places.calls import PASSING_ON, TORCH, site_here
from .journal import Journal
from .parts import Part

Suspects = dict[str, list[Json]]  # The places of each line that may be at fault, by a key that all ranks share.
ENTRANCES = (*PASSING_ON, folder_of(torch, "distributed", "distributed_c10d"), folder_of(torch, "distributed", "c10d_"))


def key_of(site: Site) -> str:
    return repr(site.lines())


def caller_of() -> Site | None:
    """The line that called torch, unless torch makes this call for its own ends."""
    files = (frame.f_code.co_filename for frame in frames_from(inspect.currentframe()))
    caller = next((file for file in files if not is_plumbing(file) and not file.startswith(ENTRANCES)), "")
    return None if caller.startswith(TORCH) else site_here()


class Ran(NamedTuple):
    loss: float | None  # What the step returned.
    roots: list[float]  # What each call of backward() was given.
    gradients: list[list[Native]]  # Each part's is the sum of these,
    divisors: list[float]  # divided by this.


class Program:
    """A `mode` is one of observer.py, or None for a run that nothing watches."""

    has_own_objective = False  # Whether that is another run than the one for the gradient.
    returns_a_number = False
    is_scaled = False

    def __init__(self, parts: list[Part], journal: Journal) -> None:
        self.parts, self.journal = parts, journal
        self.notes: list[str] = []
        self.hint = ""  # A cause that the run itself shows, for a wrong gradient with no other.
        self.excuse = ""  # Why a wrong gradient may not be the step's fault.
        self.doubt = ""  # Why a right one is no pass.

    def gradient(self, mode: Any) -> Ran:
        raise NotImplementedError

    def objective(self, mode: Any, is_moved: bool, has_no_gradient: bool = False) -> float:
        """A run that is not moved learns the values at which cuts are held."""
        raise NotImplementedError

    def roots(self, mode: Any) -> list[float]:
        return self.gradient(mode).roots

    def can_go_faster(self) -> bool:
        """Switches on a short cut for `objective`, if there is one to try."""
        return False

    def go_slower(self) -> None:
        pass

    def sort_out_cuts(self, gather: Callable[[Any], list[Any]], run: Callable[[], float], loss: float) -> None:
        """Follows each objective that is not moved, and gave `loss`. `run` is the objective at some other point."""

    def start_search(self) -> None:
        """From now on, an objective that is not moved learns all cuts."""

    def suspected_cuts(self) -> Suspects:
        return {}

    def suspected_hooks(self) -> Suspects:
        return {}

    def put_on_trial(self, lines: set[str]) -> None:
        """Their cuts are held, and their hooks switched off."""

    def last_notes(self) -> list[str]:
        return self.notes
