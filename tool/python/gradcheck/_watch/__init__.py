"""Finds the custom gradients that a program uses. Their inputs are copied as they pass, and are checked
when the program has ended, so no check can change its results."""

from __future__ import annotations

import functools

from gradcheck_adapter.frameworks import OUTLINES, part_of
from gradcheck_adapter.imports import after_import

from .recorder import Recorder


def start(folder: str, settings: str) -> Recorder:
    """`folder` receives a JSON report for each case; `settings` is what `gradcheck watch --print-settings` prints."""
    recorder = Recorder()
    recorder.configure(folder, settings)

    def install(name: str) -> None:
        part_of(name, "watch").install(recorder)

    for name, outline in OUTLINES.items():
        if outline.has_watch:
            after_import(name, functools.partial(install, name))
    return recorder
