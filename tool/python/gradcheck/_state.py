"""Lends the caller's framework to a check, and gives it back as it was."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import threading
import warnings
from collections.abc import Iterator

import numpy as np
from gradcheck_adapter.errors import lent
from gradcheck_adapter.framework import Framework, Function
from gradcheck_adapter.frameworks import part_of
from gradcheck_adapter.versions import refuse_if_too_old

# The random state belongs to the whole process, so one check runs at a time.
_lock = threading.RLock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_lock)


def is_checking() -> bool:
    return lent.depth > 0


def _described(name: str, device: str) -> tuple[Framework, Function]:
    refuse_if_too_old(name)
    framework = dataclasses.replace(part_of(name, "target").describe(device), preamble="", rows={})
    return framework, part_of(name, "lending").lend


@contextlib.contextmanager
def borrowed(name: str, device: str = "cpu") -> Iterator[Framework]:
    with _lock, contextlib.ExitStack() as stack:
        stack.callback(setattr, lent, "depth", lent.depth)
        lent.depth += 1
        stack.enter_context(warnings.catch_warnings())  # The function is called in ways that its caller never would.
        warnings.simplefilter("ignore")
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        framework, lend = _described(name, device)
        yield lend(stack, framework, device)
