"""What a framework's folder says of it before it is imported. Each `frameworks/NAME/__init__.py` has an `OUTLINE`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .framework import Function, Native

# The keys and members of a container, and how to make another like it.
Members = tuple[list[tuple[Any, Any]], Callable[[list[Any]], Any]]


class Outline:
    name: str
    packages: tuple[str, ...]  # Those that define its tensors and modules, and any short name of theirs.
    pip_package: str
    core = ""  # The module that has its version, if that is not the package.
    oldest = "0"  # Release; scripts/test-versions tries it.
    has_autodiff = True
    takes_plain_arrays = False  # Whether its functions take those of a framework without autodiff.
    has_modules = True  # Whether its callables hold their parameters, as opposed to being containers of them.
    has_watch = False  # Whether the folder has `watch.install`.
    has_places = False  # Whether it has `places.cuts.Cuts` and `places.trial.Trial`.
    # Checkers that the package has a drop-in for: the import to wait for, their module, and their names.
    checkers: tuple[str, str, tuple[str, ...]] | None = None
    namespaces = ""  # Where it keeps its functions of tensors.
    # value -> its Members, if the framework knows it as a container. Repro scripts contain its source.
    members_of: Callable[[Any], Members | None] | None = None

    def is_dense(self, tensor: Native) -> bool:
        return hasattr(type(tensor), "__array__")

    def is_quantised(self, tensor: Native) -> bool:
        """Whether its integers stand for floats."""
        return False

    def is_traced(self, tensor: Native) -> bool:
        return False

    def takes_gradient(self, tensor: Native) -> bool | None:
        """None where a tensor does not say so itself."""
        return None

    def as_intermediate(self, tensor: Native, takes_gradient: bool) -> Native:
        """As the result of an earlier op, where `takes_gradient` tells."""
        return tensor

    def as_constant(self, tensor: Native) -> Native:
        return tensor

    def readable(self, tensor: Native) -> Native:
        """One whose conversion to NumPy leaves no trace on the user's own."""
        return tensor

    def holds_arrays(self, function: Function) -> bool:
        """Whether the function is itself a container of its parameters."""
        return False

    def device_of(self, function: Function, tensors: Iterable[Native]) -> str:
        return "cpu"

    def body_of(self, function: Function) -> tuple[Function, int] | None:
        """For a wrapper of the framework's: the function that does the work, and how many arguments it adds."""
        return None

    def listed_functions(self) -> dict[str, Iterable[Function]]:
        """For a namespace that has more than functions of tensors: which those are."""
        return {}
