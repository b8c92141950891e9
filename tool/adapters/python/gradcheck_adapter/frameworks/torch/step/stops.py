"""The cuts of a live step that are held at their values: those that `stops` means, and those on trial as a place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gradcheck_adapter.places.stops import BadStop, Cut, meant, notes_on

from ..places.cuts import TorchCuts
from .program import Suspects, key_of


class Stops:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.is_active = bool(names)
        self.cuts = TorchCuts(self.on_cut)
        self.meant: set[Cut] = set()
        self.complaint = ""  # About a name that matches no cut.
        self.of_numbers: set[str] = set()  # The lines that take one number out of the graph,
        self.reports: set[str] = set()  # and those of them that only report the loss, and are never held.
        self.on_trial: set[str] = set()
        self.is_sorting = False

    def on_cut(self, cut: Cut, result: Any) -> None:
        made = result[0] if isinstance(result, list) and len(result) == 1 else result
        if (
            isinstance(made, float)
            or (made.numel() if isinstance(made, torch.Tensor) else getattr(made, "size", 0)) == 1
        ):
            self.of_numbers.add(key_of(cut.site))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        if not self.is_active:
            yield
            return
        with self.cuts.recording():
            yield
        try:
            self.meant = meant(self.cuts, self.names)
        except BadStop as error:
            self.complaint = str(error)

    def holding(self) -> contextlib.AbstractContextManager[None]:
        held = {cut for cut in self.cuts.found if cut.kind == "cut" and key_of(cut.site) in self.on_trial}
        if not self.is_sorting:
            held = {cut for cut in held | self.meant if key_of(cut.site) not in self.reports}
        return self.cuts.holding(held) if held else contextlib.nullcontext()

    def sort_out_reports(self, lines: list[str], is_report: Callable[[], bool]) -> None:
        """`is_report` runs the step with one of the lines held."""
        self.is_sorting, on_trial = True, self.on_trial
        for line in lines:
            self.on_trial = {line}
            if is_report():
                self.reports.add(line)
        self.is_sorting, self.on_trial = False, on_trial

    def suspects(self) -> Suspects:
        cuts = (cut for cut in self.cuts.found if cut.kind == "cut" and cut not in self.meant)
        return {key_of(cut.site): cut.places() for cut in cuts if key_of(cut.site) not in self.reports}

    def notes(self) -> list[str]:
        return notes_on(self.cuts, {cut for cut in self.meant if key_of(cut.site) not in self.reports})
