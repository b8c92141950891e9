"""One folder for each framework. Nothing outside them knows one by its name."""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType
from typing import Any

from ..outline import Outline


def part_of(framework: str, part: str) -> ModuleType:
    return importlib.import_module(f".{framework}.{part}", __name__)


OUTLINES: dict[str, Outline] = {
    folder.name: importlib.import_module(f".{folder.name}", __name__).OUTLINE
    for folder in pkgutil.iter_modules(__path__)
    if folder.ispkg
}
BY_PACKAGE = {package: outline for outline in OUTLINES.values() for package in outline.packages}
CONTAINER_READERS = [outline.members_of for outline in OUTLINES.values() if outline.members_of]
PLAIN = next(outline for outline in OUTLINES.values() if not outline.has_autodiff)


def outline_of(value: Any) -> Outline | None:
    """The framework that defines the value's class, or one of its bases."""
    for kind in type(value).__mro__:
        if outline := BY_PACKAGE.get(kind.__module__.partition(".")[0]):
            return outline
    return None
