"""What a function owns or closes over: its trainable parameters, and the state that a call changes.
Repro scripts contain the source of these classes, so they import what they use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ..framework import Function, Native


def reachable(
    root: Any, is_wanted: Callable[[Any], bool], holders: list[Any] | None = None, entered: Any = ()
) -> Iterator[tuple[str, Any]]:
    """The wanted values and their paths. `holders` receives all that was looked into. An instance of `entered` is
    looked into though it is wanted, and wherever its class comes from."""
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
                scopes[id(value.__globals__)] = value.__globals__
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
            own = [base for base in kind.__mro__ if is_users(sys.modules.get(base.__module__))]
            if not own and not isinstance(value, (types.SimpleNamespace, entered)):
                return [(name, held.get(key)) for key in ("__wrapped__", "_python_function")]
            members = [*held.items(), *(("", base) for base in own if base is not value)]
        shown = list(itertools.islice(members, 1000))  # In one step: another thread may be changing them.
        return [
            (f"{name}.{key}".strip("."), part.__func__ if isinstance(part, (staticmethod, classmethod)) else part)
            for key, part in shown
            if key != "__builtins__" and not (isinstance(part, (dict, set)) and not len(part))
        ]

    seen: dict[int, Any] = {}
    scopes: dict[int, Any] = {}
    queue = collections.deque([("", root)])
    while queue and len(seen) < 20000:
        name, value = queue.popleft()
        if id(value) in seen or value is None or isinstance(value, (str, int, float)):
            continue
        seen[id(value)] = value
        if is_wanted(value):
            yield name, value
            if not isinstance(value, entered):
                continue
        queue.extend(parts_of(name, value))
        if holders is not None:
            holders.append(value)
    if holders is not None:
        holders += scopes.values()


class Owned:
    """This one is for a function that owns nothing."""

    is_functional = False  # Whether `start` takes any tensor for a parameter, a traced one too.
    helpers: tuple[Any, ...] = ()  # What a repro script needs besides.

    def __init__(self, function: Any, taken: list[str]) -> None:
        self.parameters: dict[str, Native] = {}
        self.taken = set(taken)
        self.origins: dict[str, tuple[str, str]] = {}
        self.repeats: dict[str, int] = {}
        self.is_unbuilt = False  # Whether a layer has yet to make its weights, in its first call.
        self.tracks_all = False  # Whether every call has to take the gradients that the user's own would.
        self.unchecked: list[str] = []  # Parameters that are used, but cannot be given other values.
        # In a live call: the inputs that take a gradient there, and those of them that the case leaves out.
        self.as_called: list[str] | None = None
        self.always_tracked: list[str] = []

    def add(self, path: str, own_name: str, parameter: Native) -> str:
        """A module's parameter keeps its own name, unless that is taken."""
        name = own_name if own_name and own_name not in self.taken else f"{path}.{own_name}".strip(".") or "parameter"
        stem = name
        while name in self.taken:
            count = self.repeats[stem] = self.repeats.get(stem, 0) + 1
            name = f"{stem}_{count if count > 1 else ''}"
        self.taken.add(name)
        self.parameters[name], self.origins[name] = parameter, (path, own_name)
        return name

    def keep_only(self, ids: Any) -> None:
        """The names of the others become free."""
        before, origins = self.parameters, self.origins
        self.parameters, self.origins, self.repeats, self.taken = {}, {}, {}, self.taken - before.keys()
        for name, parameter in before.items():
            if id(parameter) in ids:
                self.add(*origins[name], parameter)

    def claim(self, name: str, tensor: Native) -> None:
        """An argument may be a parameter too, and the function may then reach it either way."""
        for own_name in [key for key, parameter in self.parameters.items() if parameter is tensor]:
            self.parameters[name] = self.parameters.pop(own_name)

    def is_anything(self) -> bool:
        return bool(self.parameters)

    def keep_used(self, run: Function) -> None:
        """Narrows the parameters to those that `run` uses."""

    def made_afresh(self, make: Callable[[], dict[str, Native]]) -> dict[str, Native]:
        """For the inputs of such a run, which nobody needs back."""
        return make()

    def original(self, name: str) -> Native:
        """The user's own object."""
        return self.parameters[name]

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
