"""What a function owns or closes over: its trainable parameters, and the state that a call changes.
Repro scripts contain the source of these classes, so they import what they use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from .framework import Function, Native


def reachable(root: Any, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    import collections
    import functools
    import itertools
    import os
    import site
    import sys
    import types

    if "installed" not in vars(reachable):  # Finding these takes longer than the rest.
        vars(reachable)["installed"] = (os.path.dirname(os.__file__), *site.getsitepackages())
    installed = vars(reachable)["installed"]

    def is_users(module: Any) -> bool:
        return getattr(module, "__name__", "") not in sys.builtin_module_names and not (
            getattr(module, "__file__", None) or ""
        ).startswith(installed)

    def names_in(code: Any) -> list[str]:
        return [*code.co_names, *(n for c in code.co_consts if isinstance(c, types.CodeType) for n in names_in(c))]

    def parts_of(name: str, value: Any) -> list[tuple[str, Any]]:
        if isinstance(value, types.MethodType):
            return [(name, value.__self__), (name, value.__func__)]
        if isinstance(value, functools.partial):
            return [(name, value.func), (name, value.args), *value.keywords.items()]
        if isinstance(value, types.FunctionType):
            code, parts = value.__code__, []
            for key, cell in zip(code.co_freevars, value.__closure__ or ()):
                try:
                    parts.append((key, cell.cell_contents))
                except ValueError:
                    continue
            if not code.co_filename.startswith(installed):
                parts += [(key, value.__globals__[key]) for key in names_in(code) if key in value.__globals__]
            parts += zip(reversed(code.co_varnames[: code.co_argcount]), reversed(value.__defaults__ or ()))
            return [*parts, *(value.__kwdefaults__ or {}).items(), (name, vars(value).get("__wrapped__"))]
        members: Any
        if isinstance(value, (dict, list, tuple)):
            members = value.items() if isinstance(value, dict) else enumerate(value)
        elif isinstance(value, types.ModuleType):
            members = vars(value).items() if is_users(value) else ()
        else:
            kind = value if isinstance(value, type) else type(value)
            held = getattr(value, "__dict__", {})
            if kind is not types.SimpleNamespace and not is_users(sys.modules.get(kind.__module__)):
                return [(name, held.get(key)) for key in ("__wrapped__", "_python_function")]
            members = [*held.items(), *vars(kind).items()]
        shown = list(itertools.islice(members, 1000))  # In one step: another thread may be changing them.
        return [
            (f"{name}.{key}".lstrip("."), getattr(part, "__func__", part) if isinstance(part, staticmethod) else part)
            for key, part in shown
            if key != "__builtins__"
        ]

    seen: dict[int, Any] = {}
    queue = collections.deque([("", root)])
    while queue and len(seen) < 20000:
        name, value = queue.popleft()
        if id(value) in seen or value is None or isinstance(value, (str, int, float)):
            continue
        seen[id(value)] = value
        if is_wanted(value):
            yield name, value
        else:
            queue.extend(parts_of(name, value))


class Owned:
    """This one is for a function that owns nothing."""

    is_functional = False  # Whether `start` takes any tensor for a parameter, a traced one too.

    def __init__(self, function: Any, taken: list[str]) -> None:
        self.parameters: dict[str, Native] = {}
        self.taken = set(taken)
        self.origins: dict[str, tuple[str, str]] = {}

    def add(self, path: str, own_name: str, parameter: Native) -> str:
        """A module's parameter keeps its own name, unless that is taken."""
        name = own_name if own_name and own_name not in self.taken else f"{path}.{own_name}".strip(".") or "parameter"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        self.parameters[name], self.origins[name] = parameter, (path, own_name)
        return name

    def keep_only(self, ids: Any) -> None:
        """The names of the others become free."""
        before, origins = self.parameters, self.origins
        self.parameters, self.origins, self.taken = {}, {}, self.taken - before.keys()
        for name, parameter in before.items():
            if id(parameter) in ids:
                self.add(*origins[name], parameter)

    def is_anything(self) -> bool:
        return bool(self.parameters)

    def keep_used(self, run: Function) -> None:
        """Narrows the parameters to those that `run` uses."""

    def value(self, name: str) -> Native:
        return self.parameters[name]

    def bound_value(self, name: str) -> Native:
        """In the dtype that `bind` gave it."""
        return self.value(name)

    def bind(self, inputs: dict[str, Native], wrt: list[str]) -> dict[str, Native]:
        """Gives the parameters among the inputs their values, and returns what the framework is to differentiate."""
        return inputs

    def start(self, inputs: dict[str, Native]) -> None:
        """Comes before each forward pass."""

    def restore(self) -> None:
        """Leaves everything as it was found."""
