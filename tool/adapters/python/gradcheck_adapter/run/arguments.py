"""A call's arguments as named leaves, which can be put back together with other values."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ..framework import Function
from ..frameworks import CONTAINER_READERS, OUTLINES, PLAIN, outline_of
from ..outline import Members
from .binding import POSITIONAL, parameters_of

Rebuild = Callable[[dict[str, Any]], Any]


def is_tensor(value: Any) -> bool:
    if outline_of(value) is None or isinstance(value, type):
        return False
    return hasattr(value, "dtype") and (hasattr(type(value), "shape") or hasattr(value, "shape"))


def is_array(value: Any) -> bool:
    """A tensor of a framework, or one of SciPy's sparse arrays."""
    return is_tensor(value) or type(value).__module__.startswith("scipy.sparse.")


def is_dense(tensor: Any) -> bool:
    return (outline_of(tensor) or PLAIN).is_dense(tensor)


def takes_gradient(tensor: Any) -> bool | None:
    """None where a tensor does not say so itself."""
    return (outline_of(tensor) or PLAIN).takes_gradient(tensor)


def dtype_of(tensor: Any) -> str:
    return str(getattr(tensor.dtype, "name", tensor.dtype)).split(".")[-1]


def is_float(tensor: Any) -> bool:
    return "float" in dtype_of(tensor) or "complex" in dtype_of(tensor)


def stands_for_floats(tensor: Any) -> bool:
    return is_float(tensor) or (outline_of(tensor) or PLAIN).is_quantised(tensor)


def is_json(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(is_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(item) for key, item in value.items())
    return value is None or isinstance(value, (bool, int, float, str))


def members_of(value: Any) -> Members | None:
    """The keys and members of a container, and how to make another like it."""
    if is_array(value) or is_json(value) or (callable(value) and (outline_of(value) or PLAIN).has_modules):
        return None
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value)), lambda items: tuple.__new__(type(value), items)
    if type(value) in (list, tuple):
        return list(enumerate(value)), type(value)
    if isinstance(value, dict):

        def refilled(items: list[Any]) -> Any:
            made = copy.copy(value)
            made.update(zip(value, items))
            return made

        return list(value.items()), refilled
    for read in CONTAINER_READERS:
        if members := read(value):
            return members
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [item.name for item in dataclasses.fields(value)]

        def replaced(items: list[Any]) -> Any:
            made = copy.copy(value)
            for name, item in zip(names, items):
                object.__setattr__(made, name, item)
            return made

        return [(name, getattr(value, name)) for name in names], replaced
    return None


class Arguments:
    """A member of a container is named by its path, as in `layers.0.weight`. If it `merges`, a tensor that is given
    twice is one leaf, under its first name."""

    def __init__(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any], merges: bool = False
    ) -> None:
        self.merges = merges
        self.first_names: dict[int, str] = {}
        self.repeats: dict[str, str] = {}  # The first name of a tensor, by each later one.
        named = [p.name for p in parameters_of(function) or [] if p.kind in POSITIONAL]
        self.positions = [named[k] if k < len(named) else f"x{k}" for k in range(len(args))]
        self.leaves: dict[str, Any] = {}
        self._args = [self.take_apart(name, value) for name, value in zip(self.positions, args)]
        self._kwargs = {name: self.take_apart(name, value) for name, value in kwargs.items()}
        self.given = set(self.leaves)
        is_tree = any(outline.holds_arrays(function) for outline in OUTLINES.values())
        self._function = self.take_apart("", function) if is_tree else lambda _: function

    def take_apart(self, name: str, value: Any) -> Rebuild:
        container = members_of(value)
        if container is None:
            while name in self.leaves:
                name += "_"
            first = self.first_names.setdefault(id(value), name) if is_tensor(value) and is_float(value) else name
            if first != name:
                self.repeats[name] = first
            name = first if self.merges else name
            self.leaves[name] = value
            return lambda values: values.get(name, value)
        parts = [self.take_apart(f"{name}.{key}".lstrip("."), member) for key, member in container[0]]
        return lambda values: container[1]([part(values) for part in parts])

    def call(self, values: dict[str, Any], other: Function | None = None, *first: Any) -> Any:
        """Calls the function, or `other`, with `values` in place of the leaves of those names."""
        args, kwargs = self.rebuilt(values)
        return (self._function(values) if other is None else other)(*first, *args, **kwargs)

    def rebuilt(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(part(values) for part in self._args), {name: part(values) for name, part in self._kwargs.items()}

    def select(self, wanted: Any, names: list[str], option: str) -> list[str]:
        """The names that an option means: by position, by name, or by the name of their container."""
        selected = []
        for item in [wanted] if isinstance(wanted, (str, int)) else wanted:
            key = self.key_of(item)
            meant = {**{name: name for name in names}, **(self.repeats if self.merges else {})}
            found = [
                meant[name] for name in meant if (name == key or name.startswith(f"{key}.")) and meant[name] in names
            ]
            if not found:
                raise ValueError(f"{option}: there is no float tensor {item!r}; there are {', '.join(names) or 'none'}")
            selected += found
        return list(dict.fromkeys(selected))

    def parts_repeats(self, wrt: Any) -> bool:
        """Whether `wrt` means some of the places of a tensor that is given twice, and not the others."""
        if wrt is None:
            return False
        items = [wrt] if isinstance(wrt, (str, int)) else wrt
        keys = [self.key_of(item) for item in items]
        meant = {name for name in self.leaves for key in keys if name == key or name.startswith(f"{key}.")}
        return any((name in meant) != (first in meant) for name, first in self.repeats.items())

    def key_of(self, item: Any) -> Any:
        is_position = isinstance(item, int) and -len(self.positions) <= item < len(self.positions)
        return self.positions[item] if is_position else item

    def framework(self, function: Function) -> str | None:
        homes = {
            outline_of(value) for value in [*self.leaves.values(), function] if is_tensor(value) or callable(value)
        }
        found = sorted(home.name for home in homes if home and home.has_autodiff)
        if len(found) > 1:
            raise TypeError(f"the arguments mix frameworks: {' and '.join(found)}")
        return found[0] if found else None
