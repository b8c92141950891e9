"""A framework's public functions: which are aliases, and which have a gradient."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..framework import Framework, Function, Native
from ..frameworks import BY_PACKAGE, OUTLINES
from ..run.passes import flatten

ALIAS = re.compile(r"\balias (?:of|for) (?::\w+:)?`*~?([\w.]*\w)", re.IGNORECASE)


def resolve(name: str) -> Any:
    """For the keys of a table, and never for the text of a spec. None if no imported package has it."""
    root, *path = name.split(".")
    found: Any = sys.modules.get(root) or (sys.modules.get(BY_PACKAGE[root].name) if root in BY_PACKAGE else None)
    for part in path:
        found = getattr(found, part, None) if found is not None else None
    return found


def function_behind(name: str, otherwise: Any = None) -> Any:
    """The same object for a function and for those that are, or are documented as, its aliases."""
    found = resolve(name) if "." in name else None
    if found is None:
        return otherwise
    opening = "\n\n".join(str(getattr(found, "__doc__", "")).strip().split("\n\n")[:2])
    if alias := ALIAS.search(opening):
        for other in (alias[1], f"{name.rpartition('.')[0]}.{alias[1]}"):
            if "." in other and callable(resolve(other)):
                return resolve(other)
    return found


def aliases_among(functions: dict[str, Any]) -> dict[str, str]:
    """For each later name of a function, its first."""
    firsts: dict[int, str] = {}
    return {
        name: first for name in sorted(functions) if (first := firsts.setdefault(id(functions[name]), name)) != name
    }


def is_layer(value: Any) -> bool:
    return isinstance(value, type) and any(base.__name__ == "Module" for base in value.__mro__[1:])


def functions_besides(covered: Iterable[Any], framework: str) -> dict[str, Function]:
    seen = {id(function): function for function in covered}
    outline = OUTLINES[framework]
    listed = {namespace: set(map(id, functions)) for namespace, functions in outline.listed_functions().items()}
    found = {}
    for namespace in outline.namespaces.split():
        with contextlib.suppress(ImportError):
            importlib.import_module(namespace) if resolve(namespace) is None else None
        for member in dir(resolve(namespace)):
            name = f"{namespace}.{member}"
            function = None if member.startswith("_") else function_behind(name)
            is_wanted = is_layer(function) or (callable(function) and not isinstance(function, type))
            if namespace in listed:
                is_wanted = id(function) in listed[namespace]
            if function is not None and is_wanted and id(function) not in seen:
                seen[id(function)] = found[name] = function
    return found


def has_gradient(function: Function, framework: Framework) -> bool | None:
    """None if it takes none of a few simple lists of arguments."""
    assert framework.vjp is not None
    matrix = np.array([[0.8, 0.2, 0.1], [0.2, 0.7, 0.3], [0.1, 0.3, 0.9]], np.float32)
    forms: list[Function] = [
        lambda x: [x],
        lambda x: [x, x * 0.5],
        lambda x: [x, x * 0.5, x * 1.1],
        lambda x: [x, 1],
        lambda x: [x, x.shape],
        lambda x: [[x, x]],
    ]
    verdict = None
    for values in (matrix, matrix[0], np.broadcast_to(matrix, (3, 3, 3, 3))):
        for form in forms:

            def f(x: Native, form: Function = form) -> list[Native]:
                return flatten((function() if is_layer(function) else function)(*form(x * 1)))

            with contextlib.suppress(Exception):
                outputs = [framework.to_numpy(y) for y in f(framework.tensor(values, "float32"))]
                verdict = False
                dys = [
                    framework.tensor(np.random.default_rng(0).uniform(1, 2, y.shape), y.dtype.name)
                    if y.dtype.kind in "fc"
                    else None
                    for y in outputs
                ]
                gradient = framework.vjp(f, [framework.tensor(values, "float32")], dys)[1][0]
                if gradient is not None and framework.to_numpy(gradient).any():
                    return True
        if verdict is not None:
            break
    return verdict
