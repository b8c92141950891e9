"""Writes a script that shows a fault with the framework alone."""

from __future__ import annotations

import ast
import builtins
import inspect
import keyword
import os
import re
import textwrap
from typing import Any

from .channel import Json
from .framework import Framework, Native
from .program import Function, Step
from .tensors import Value, decode_all, edited

RESERVED = {"f", "np", "tf", "mx", "nn", "F", "jax", "jnp", "torch", "sys", "os", "vjp", "view", "tensor", "to_numpy",
            "run", "ops", "dys", "ddxs", "got", "inputs", "results", "before", "inf", "nan", "error"}  # fmt: skip


def second_vjp(vjp: Function, f: Function, xs: list[Native], dys: list[Native], ddxs: list[Native]) -> list[Native]:
    def gradient(*args: Native) -> list[Native]:
        given = iter(args[len(xs) :])
        found = vjp(f, list(args[: len(xs)]), [None if dy is None else next(given) for dy in dys], True)[1]
        return [x * 0 if g is None else g for g, x in zip(found, args)]

    found = iter(vjp(gradient, [*xs, *(dy for dy in dys if dy is not None)], ddxs)[1])
    return [None if value is None else next(found) for value in [*xs, *dys]]


def source_of(function: Function) -> str:
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.unparse(tree)


class Writer:
    def __init__(self, framework: Framework, path: str, steps: list[Step], request: Json) -> None:
        self.framework, self.path, self.steps, self.request = framework, path, steps, request
        self.assertion: Json = request["assertion"]
        self.identifiers: dict[str, str] = {}
        self.taken = RESERVED | {f"op_{step.op}" for step in steps}
        self.uses_views = False

    def identifier(self, name: str) -> str:
        """Names are the spec's text, and must never become code."""
        if name not in self.identifiers:
            safe = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
            while safe in self.taken or keyword.iskeyword(safe) or hasattr(builtins, safe):
                safe += "_"
            self.taken.add(safe)
            self.identifiers[name] = safe
        return self.identifiers[name]

    def literal(self, value: Value | None, layout: str | None = None) -> str:
        if value is None:
            return "None"
        data = repr(value.array.tolist()) if value.array.size else f"np.zeros({value.array.shape})"
        text = f"tensor({data}, {value.dtype!r})"
        if layout in (None, "contiguous") or not self.framework.view or value.array.size <= 1:
            return text
        self.uses_views = True
        return f"view({text}, {layout!r})"

    def definitions(self) -> list[str]:
        blocks = {}
        for step in self.steps:
            if step.row:
                blocks[step.op] = f"def op_{step.op}({', '.join(step.parameters)}):\n    return {step.row.call}"
        return list(blocks.values())

    def call(self, step: Step, function: str = "", first: str = "") -> str:
        sources = {name: self.identifier(source) for name, source in step.sources.items()}
        arguments = {"xs": f"[{', '.join(sources.values())}]"} if step.is_variadic else sources
        arguments.update({name: repr(value) for name, value in step.attributes.items()})
        plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in arguments)
        text = ", ".join(
            f"{name}={value}" if plain else f"**{{{name!r}: {value}}}" for name, value in arguments.items()
        )
        callee = f"op_{step.op}" if step.row else f"ops[{function or step.op!r}]"
        return f"{callee}({first}{text})"

    def forward(self, wrt: list[str]) -> str:
        lines = [f"def f({', '.join(wrt)}):"]
        for step in self.steps[:-1]:
            names = ", ".join(self.identifier(name) for name in step.outs)
            lines.append(f"    {names} = {self.call(step)}")
        lines.append(f"    results = {self.call(self.steps[-1])}")
        lines.append("    return list(results) if isinstance(results, (list, tuple)) else [results]")
        return "\n".join(lines)

    def handwritten_backward(self) -> str:
        lines = ["def run():", "    results = {}"]
        for step in self.steps[:-1]:
            lines.append(f"    {', '.join(self.identifier(name) for name in step.outs)} = {self.call(step)}")
        lines.append(f"    got = {self.call(self.steps[-1])}")
        for step in reversed(self.steps):
            dys = [f"results.get({name!r}, np.zeros_like({self.identifier(name)}))" for name in step.outs]
            dy = (
                dys[0]
                if len(dys) == 1
                else f"[{', '.join(dys)}]"
                if dys
                else "dys if isinstance(got, (list, tuple)) else dys[0]"
            )
            lines.append(f"    got = {self.call(step, step.op + '_vjp', dy + ', ')}")
            for parameter, source in step.sources.items():
                lines.append(f"    if got.get({parameter!r}) is not None:")
                lines.append(f"        results[{source!r}] = results.get({source!r}, 0) + got[{parameter!r}]")
        lines.append(f"    return [results.get(name) for name in {self.request['wrt']!r}]")
        return "\n".join(lines)

    def run(self) -> list[str]:
        wrt = [self.identifier(name) for name in self.request["wrt"]]
        order, vjp = self.request["order"], self.framework.vjp
        if order > 0 and vjp is None:
            return [self.handwritten_backward()]
        xs = f"[{', '.join(wrt)}]"
        call = ["f()", f"vjp(f, {xs}, dys)[1]", f"second_vjp(vjp, f, {xs}, dys, ddxs)"][order]
        helpers: list[Any] = [vjp, second_vjp][:order]
        return [*map(source_of, helpers), self.forward(wrt), f"def run():\n    return {call}"]

    def test(self, names: list[str]) -> str:
        assertion = self.assertion
        kind, terms, shape = assertion["kind"], assertion["terms"], assertion["shape"]
        lines = [f"print('expected:', {assertion['expectation']!r}, flush=True)"]
        if kind == "timeout":
            lines.append("import signal\nsignal.alarm(60)")
        if kind == "mutates_input":
            lines.append(f"inputs = [t for t in [{', '.join(names)}, *dys] if t is not None]")
            lines.append("before = [to_numpy(t).copy() for t in inputs]")
        lines.append(
            "try:\n    results = [None if t is None else to_numpy(t) for t in run()]\nexcept Exception as error:"
        )
        lines.append(f"    print('got:', type(error).__name__, error)\n    sys.exit({int(not assertion['rejects'])})")
        if kind == "mutates_input":
            lines.append("got = [to_numpy(t) for t in inputs]\nprint('got:', got, 'from', before)")
            lines.append("sys.exit(not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(got, before)))")
        elif kind == "nondeterministic":
            lines.append(
                f"got = [float(to_numpy(run()[{terms[0]['tensor']}]).flat[{terms[0]['index']}]) for _ in range(20)]"
            )
            lines.append(
                f"print('got:', got)\nsys.exit(not np.ptp(got) <= {float(assertion['high']) - float(assertion['low'])!r})"
            )
        elif shape:
            lines.append(f"got = np.shape(results[{shape['tensor']}]) if len(results) > {shape['tensor']} else None")
            lines.append(f"print('got: shape', got)\nsys.exit(got != {tuple(shape['shape'])!r})")
        elif terms:
            entries = " ".join(
                f"{'-' if t['sign'] < 0 else '+'} results[{t['tensor']}].flat[{t['index']}]" for t in terms
            )
            absent = " or ".join(sorted({f"results[{t['tensor']}] is None" for t in terms}))
            lines.append(f"got = 0.0 if {absent} else float({entries.removeprefix('+ ')})")
            lines.append("print('got:', got, 'in', results)")
            excused = "np.isnan(got) or " if assertion["rejects"] else ""
            lines.append(f"sys.exit(not ({excused}{float(assertion['low'])!r} <= got <= {float(assertion['high'])!r}))")
        else:
            lines.append(f"print('got:', results)\nsys.exit({int(assertion['rejects'])})")
        return "\n".join(lines)

    def header(self, body: str) -> str:
        title = f"{self.framework.name} {self.framework.version}: {self.assertion['title']}"
        comment = [f"# {line}" for line in textwrap.wrap(ascii(title)[1:-1], 100)]
        lines = [*comment, "# Exits non-zero while the fault exists.", "import sys"]
        if re.search(r"\b(inf|nan)\b", body):
            lines.append("from math import inf, nan")
        lines.append(self.framework.preamble.strip())
        if self.assertion["garbage"]:
            lines.append(
                "import ctypes\nctypes.CDLL(None).mallopt(-6, 170)  # glibc: make uninitialised memory visible"
            )
        if self.path:
            path = os.path.abspath(self.path)
            lines.append(f"import runpy\nsys.path.insert(0, {os.path.dirname(path)!r})\nops = runpy.run_path({path!r})")
        return "\n".join(lines)


def write(
    framework: Framework, path: str, steps: list[Step], values: dict[str, Value], request: Json, payload: bytes
) -> str:
    writer = Writer(framework, path, steps, request)
    query = request["queries"][0]
    values = edited(values, query["edits"], payload)
    data = [
        f"{writer.identifier(name)} = {writer.literal(value, request['layouts'].get(name))}"
        for name, value in values.items()
    ]
    layouts = dict(enumerate(request["dy_layouts"]))
    dys = [writer.literal(dy, layouts.get(k)) for k, dy in enumerate(decode_all(query.get("dys", []), payload))]
    if dys or request["assertion"]["kind"] == "mutates_input":
        data.append(f"dys = [{', '.join(dys)}]")
    if "ddxs" in query:
        data.append(f"ddxs = [{', '.join(writer.literal(ddx) for ddx in decode_all(query['ddxs'], payload))}]")

    helpers: list[Any] = [framework.tensor, framework.to_numpy, *([framework.view] if writer.uses_views else [])]
    test = writer.test([writer.identifier(name) for name in values])
    body = "\n\n".join([*map(source_of, helpers), *writer.definitions(), *writer.run(), "\n".join(data), test])
    return f"{writer.header(body)}\n\n{body}\n"
