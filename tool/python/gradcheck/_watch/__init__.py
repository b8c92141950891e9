"""Finds the custom gradients that a program uses. Their inputs are copied as they pass, and are checked
when the program has ended, so no check can change its results."""

from __future__ import annotations

import functools

from gradcheck_adapter.errors import describe
from gradcheck_adapter.frameworks import OUTLINES, part_of
from gradcheck_adapter.imports import after_import
from gradcheck_adapter.versions import TooOld, refuse_if_too_old

from .recorder import Recorder, Sighting


def start(folder: str, settings: str) -> Recorder:
    """`folder` receives a JSON report for each case; `settings` is what `gradcheck watch --print-settings` prints."""
    recorder = Recorder()
    recorder.configure(folder, settings)

    def install(name: str) -> None:
        """This runs inside the program's own import, so nothing may be raised."""
        try:
            refuse_if_too_old(name)
            part_of(name, "watch").install(recorder)
        except Exception as error:
            reason = str(error) if isinstance(error, TooOld) else f"{name} cannot be watched: {describe(error)}"
            recorder.skip(Sighting(name, name, install, None), reason, name)

    for name, outline in OUTLINES.items():
        if outline.has_watch:
            after_import(name, functools.partial(install, name))
    return recorder
