"""Lends NumPy to a check in the user's own process. `stack` gives it back as it was."""

from __future__ import annotations

import contextlib

from gradcheck_adapter.framework import Framework


def use_full_float32(stack: contextlib.ExitStack) -> None:
    """It has no other."""


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    return framework  # Its generator is saved for every framework.
