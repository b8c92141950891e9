"""Finds the custom gradients that a program uses. Their inputs are copied as they pass, and are checked
when the program has ended, so no check can change its results."""

from __future__ import annotations

import importlib

from gradcheck_adapter.imports import after_import

from .recorder import Recorder


def start(folder: str, settings: str) -> Recorder:
    """`folder` receives a JSON report for each case; `settings` is what `gradcheck watch --print-settings` prints."""
    recorder = Recorder()
    recorder.configure(folder, settings)
    for name in ("torch", "jax", "tensorflow"):
        after_import(name, lambda name=name: importlib.import_module(f".{name}_hooks", __name__).install(recorder))  # type: ignore[misc]
    return recorder
