"""A loaded case as a function of its inputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .channel import Json
from .framework import Framework, Native

Function = Callable[..., Any]


class Unsupported(Exception):
    pass


def decode_attribute(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_attribute(item) for item in value]
    return float(value) if value in ("nan", "inf", "-inf") else value


def as_list(result: Any) -> list[Native]:
    if result is None:
        raise TypeError("the op returned None")
    return list(result) if isinstance(result, (list, tuple)) else [result]


def accepts(function: Function, name: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return True
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


@functools.cache
def namespace_of(preamble: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec(preamble, namespace)
    return namespace


@functools.cache
def compile_row(preamble: str, parameters: tuple[str, ...], expression: str) -> Function:
    # The parameters come from the catalogue's signature and the expression from a table: no text of a spec.
    code = compile(f"lambda {', '.join(parameters)}: {expression}", "gradcheck_adapter/row", "eval")
    function: Function = eval(code, namespace_of(preamble))
    return function


class Step:
    """One node of the graph."""

    def __init__(self, node: Json, framework: Framework, user_ops: dict[str, Function]) -> None:
        self.op: str = node["op"]
        self.sources: dict[str, str] = node["inputs"]
        self.outs: list[str] = node["outs"]
        self.attributes = {name: decode_attribute(value) for name, value in node["attrs"].items()}
        self.row = None if self.op in user_ops else framework.rows[self.op]
        self.is_variadic = self.row is not None and "x0" in self.sources
        if self.row is None:
            self.function = user_ops[self.op]
            self.call = f"{self.op}({', '.join([*self.sources, *self.attributes])})"
            if node["catalogue"]:
                self._drop_attributes_it_lacks(node["defaults"])
        else:
            self.parameters = (*(["xs"] if self.is_variadic else self.sources), *self.attributes)
            self.function = compile_row(framework.preamble, self.parameters, self.row.call)
            self.is_covered = compile_row(framework.preamble, self.parameters, self.row.needs)
            self.call = self.row.call

    def _drop_attributes_it_lacks(self, defaults: list[str]) -> None:
        for name in [name for name in self.attributes if not accepts(self.function, name)]:
            if name not in defaults:
                raise Unsupported(f"the function {self.op} has no parameter '{name}'")
            del self.attributes[name]

    def arguments(self, values: dict[str, Native]) -> dict[str, Any]:
        inputs = {name: values[source] for name, source in self.sources.items()}
        return {**({"xs": list(inputs.values())} if self.is_variadic else inputs), **self.attributes}

    def require_covered(self, arguments: dict[str, Any]) -> None:
        if self.row is None:
            return
        try:
            covered = self.is_covered(**arguments)
        except (IndexError, TypeError, ValueError, ZeroDivisionError):
            covered = True  # Arguments this malformed are for the framework to refuse.
        if not covered:
            raise Unsupported(f"{self.row.call} needs {self.row.needs}")

    def store(self, outputs: list[Native], values: dict[str, Native]) -> None:
        if self.outs and len(self.outs) != len(outputs):
            raise ValueError(f"{self.op} has {len(outputs)} outputs, but the graph names {len(self.outs)}")
        values.update(zip(self.outs, outputs))


def run(steps: list[Step], inputs: dict[str, Native], check_coverage: bool = False) -> list[Native]:
    values = dict(inputs)
    outputs: list[Native] = []
    for step in steps:
        arguments = step.arguments(values)
        if check_coverage:
            step.require_covered(arguments)
        outputs = as_list(step.function(**arguments))
        step.store(outputs, values)
    return outputs
