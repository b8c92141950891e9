"""Lets doubles take the place of a program's objects, which are then never touched. Repro scripts contain the
source of these classes, so they import what they use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..framework import Function


class Place:
    """It has slots, so that no search takes it for one of the program's own holders."""

    __slots__ = ("put", "value")

    def __init__(self, put: Function, value: Any) -> None:
        self.put, self.value = put, value


class References:
    def __init__(self) -> None:
        self.doubles: dict[int, Any] = {}  # By the id of what they stand for.
        self.places: dict[tuple[int, Any], Place] = {}

    def replaced(self, value: Any) -> Any:
        """The value with the doubles in it. What cannot be changed is made anew."""
        import types

        if id(value) in self.doubles:
            return self.doubles[id(value)]
        if isinstance(value, (types.MethodType, types.BuiltinMethodType)) and id(value.__self__) in self.doubles:
            return getattr(self.doubles[id(value.__self__)], value.__name__)
        if isinstance(value, tuple):
            items = [self.replaced(item) for item in value]
            if any(new is not old for new, old in zip(items, value)):
                return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        return value

    def search(self, holders: Iterable[Any]) -> None:
        """Notes where these objects refer to one that has a double."""
        import contextlib
        import functools
        import operator
        import types

        if not self.doubles:
            return
        composite = (tuple, types.MethodType, types.BuiltinMethodType)

        def look(holder: Any, setter: Function, members: Iterable[tuple[Any, Any]]) -> None:
            for key, value in list(members):
                if id(value) in self.doubles or (isinstance(value, composite) and self.replaced(value) is not value):
                    self.places.setdefault((id(holder), key), Place(functools.partial(setter, holder, key), value))

        def set_state(partial: Any, _: str, state: Any) -> None:
            partial.__setstate__((*state, partial.keywords, vars(partial)))

        def set_entry(holder: list[Any], index: int, value: Any) -> None:
            holder[index : index + 1] = [value]  # The list may have become shorter.

        for holder in holders:
            if isinstance(holder, dict):
                look(holder, operator.setitem, holder.items())
            elif isinstance(holder, list):
                look(holder, set_entry, enumerate(holder))
            elif isinstance(holder, types.CellType):
                if holder != types.CellType():
                    look(holder, setattr, [("cell_contents", holder.cell_contents)])
            elif isinstance(holder, types.FunctionType):
                look(holder, setattr, [("__defaults__", holder.__defaults__)])
                self.search([*(holder.__closure__ or ()), holder.__kwdefaults__])
            elif isinstance(holder, functools.partial):
                look(holder, set_state, [("state", (holder.func, holder.args))])
                self.search([holder.keywords])
            elif isinstance(holder, type):
                look(holder, setattr, vars(holder).items())
            else:
                with contextlib.suppress(AttributeError):  # Not through a `__getattr__` of its own.
                    self.search([object.__getattribute__(holder, "__dict__")])

    def search_everywhere(self, originals: list[Any]) -> None:
        """Walks the whole heap, which takes some tens of milliseconds."""
        import gc
        import types

        fixed = (tuple, types.MethodType, types.BuiltinMethodType)
        for _ in range(4):  # Tuples may lie within each other, and each round makes one more.
            holders = [holder for holder in gc.get_referrers(*originals) if holder is not originals]
            self.search(holders)
            originals = [holder for holder in holders if isinstance(holder, fixed)]
            holders.clear()  # Or the next round would find this list.
            if not originals:
                return

    def install(self) -> None:
        for place in self.places.values():
            place.put(self.replaced(place.value))

    def restore(self) -> None:
        for place in self.places.values():
            place.put(place.value)
