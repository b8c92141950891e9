"""The oldest release of each framework that the adapter is known to work with."""

from __future__ import annotations

import functools
import importlib
import re

from .errors import CannotStart, NotCheckable
from .frameworks import OUTLINES


class TooOld(CannotStart, NotCheckable):
    """The adapter's own errors there would pass for faults of the op."""


def release_of(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


@functools.cache
def refuse_if_too_old(name: str) -> None:
    outline = OUTLINES[name]
    version = str(importlib.import_module(outline.core or name).__version__)
    if release_of(version) < release_of(outline.oldest):
        raise TooOld(f"gradcheck needs {name} {outline.oldest} or later, and this is {version}")
