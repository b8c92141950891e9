"""Writes a script that shows a fault with the framework alone. A spec's names reach it only as string
literals, or as keywords where they plainly are such."""

from __future__ import annotations

import ast
import keyword
import linecache
import os
import re
import textwrap
from typing import Any

from ..framework import Function
from ..frameworks import OUTLINES, PLAIN
from ..run import owned, passes, transforms
from ..run.binding import Binding
from ..run.call import EARLIER_DY
from ..run.patterns import NotFiniteOutside, Pattern
from ..run.program import Program, Step
from ..run.transformed_call import free_part, tools_of, way_of
from ..wire.channel import Json, Payload
from ..wire.tensors import Value, decode_all, edited, scaled

TOOLS_OF_WAY = {
    "forward": ["jvp"],
    "vmap": ["vmap", "stack", "member", "pure_vjp", "batched_vjp"],
    "compile": ["compile", "track", "pure_vjp"],
    "autocast": ["autocast"],
}
HELPERS_OF_WAY: dict[str, list[Function]] = {
    "forward": [transforms.tangents_of],
    "vmap": [transforms.pure_gradient, transforms.batched_op, transforms.batched_gradient, transforms.transformed],
    "compile": [transforms.pure_gradient, transforms.transformed],
    "autocast": [transforms.transformed],
}


def source_of(function: Function) -> str:
    members = vars(function).values() if isinstance(function, type) else [function]
    code = next(own.__code__ for member in members if hasattr(own := getattr(member, "__func__", member), "__code__"))
    module = ast.parse("".join(linecache.getlines(code.co_filename)))
    tree = next(node for node in module.body if getattr(node, "name", None) == function.__name__)
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object")
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.unparse(tree)


def is_plain_keyword(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not keyword.iskeyword(name)


class Writer:
    def __init__(self, program: Program, request: Json, payload: Payload) -> None:
        self.program, self.framework, self.steps = program, program.framework, program.steps
        self.request, self.payload = request, payload
        self.query: Json = request["queries"][0]
        self.assertion: Json = request["assertion"]
        self.helpers: list[Any] = [self.framework.tensor, self.framework.to_numpy, passes.flatten]
        self.owns = program.owned.is_anything() or program.owned.tracks_all
        self.names: list[str] = []  # Of the inputs.
        self.is_traced = way_of(request) not in (None, "forward")
        self.first_lines, self.last_lines = self.framework.script_lines(self.use)

    def use(self, helper: Any) -> str:
        if helper not in self.helpers:
            self.helpers.append(helper)
        return str(helper.__name__)

    def pattern_class(self) -> str:
        kind = self.program.sparse.kind
        return [self.use(helper) for helper in (NotFiniteOutside, Pattern, *kind.helpers, kind)][-1]

    def patterns(self) -> list[str]:
        lines = []
        for name, p in self.program.sparse.patterns.items():
            indices = f"np.array({p.indices.tolist()}, {p.indices.dtype.name!r}).reshape{p.indices.shape}"
            form = f"{p.format!r}, {p.shape}, {indices}, {p.block}, {p.batch_dims}, {p.coalesced}"
            lines.append(f"    {name!a}: {self.pattern_class()}({form}),")
        return ["\n".join(["patterns = {  # Where the values of each sparse input lie.", *lines, "}"])] if lines else []

    def containers(self) -> str:
        """What `flatten` needs to know."""
        outline = OUTLINES[self.framework.name]
        reader = self.use(outline.members_of) if outline.members_of else ""
        return f"BY_PACKAGE, CONTAINER_READERS = {(*outline.packages, *PLAIN.packages)!a}, [{reader}]"

    def literal(self, value: Value | None, layout: str | None = None) -> str:
        if value is None:
            return "None"
        data = repr(value.array.tolist()) if value.array.size else f"np.zeros({value.array.shape})"
        text = f"tensor({data}, {value.dtype!r})"
        if layout in (None, "contiguous") or not self.framework.view or value.array.size <= 1:
            return text
        return f"{self.use(self.framework.view)}({text}, {layout!r})"

    def inputs(self, values: dict[str, Value]) -> str:
        layouts = self.request["layouts"]
        return (
            "{\n"
            + "".join(f"    {name!a}: {self.literal(value, layouts.get(name))},\n" for name, value in values.items())
            + "}"
        )

    def dys(self, scale: float = 1) -> str:
        layouts = dict(enumerate(self.request["dy_layouts"]))
        unused = self.request.get("unused", []) if self.framework.vjp else []
        given = [dy and scaled(dy, scale) for dy in decode_all(self.query.get("dys", []), self.payload)]
        return f"[{', '.join(self.literal(None if k in unused else dy, layouts.get(k)) for k, dy in enumerate(given))}]"

    def call(self, step: Step, name: str, binding: Binding, *first: str) -> str:
        sources = {parameter: f"t[{source!a}]" for parameter, source in step.sources.items()}
        rest = {"xs": f"[{', '.join(sources.values())}]"} if step.is_variadic else sources
        rest.update({key: ascii(value) for key, value in step.attributes.items()})
        if step.nests:
            members = f"{self.use(passes.nested)}({{{', '.join(f'{key!a}: {value}' for key, value in rest.items())}}})"
            rest = {head: f"{members}[{head!a}]" for head in dict.fromkeys(key.split(".")[0] for key in rest)}
        callee = f"op_{name}" if step.row else f"ops[{name!a}]"
        for key, default in binding.defaults.items():
            is_literal = default is None or type(default) in (bool, int, float, str)
            rest[key] = ascii(default) if is_literal else f"inspect.signature({callee}).parameters[{key!a}].default"
        arguments = [*first, *[rest.pop(key) for key in binding.positional]]
        arguments += [
            f"{key}={value}" if is_plain_keyword(key) else f"**{{{key!a}: {value}}}" for key, value in rest.items()
        ]
        return f"{callee}({', '.join(arguments)})"

    def start(self) -> list[str]:
        seeds = [seed for seed in (passes.seed_python, self.framework.seed) if seed and self.program.is_users]
        return [f"{self.use(seed)}(int(draw))" for seed in seeds] + (["owned.start(t)"] if self.owns else [])

    def forward(self) -> list[str]:
        """The body of a function of `t` and `draw`, up to each node's result `r0`, `r1` and so on."""
        lines = ["t = dict(t)"]
        if not self.is_traced:
            lines += self.start()
        elif self.owns and self.program.owned.is_functional:
            lines.append("owned.start(t)")
        lines += [f"t[{name!a}] = t[{name!a}].clone()" for name in self.program.copied(self.names)]
        if self.program.sparse.patterns:
            lines.append("t.update({name: pattern.holding(t[name]) for name, pattern in patterns.items()})")
        for k, step in enumerate(self.steps):
            lines.append(f"r{k} = {self.call(step, step.op, step.binding)}")
            if step.outs:
                lines.append(f"t.update(zip({step.outs!a}, flatten(r{k}, {self.framework.vjp is None})))")
        return lines

    def handwritten_backward(self) -> list[str]:
        lines = ["def backward(dys):", "    sums = {}"]
        for k, step in reversed(list(enumerate(self.steps))):
            name = f"{step.op}_vjp"
            op = self.program.user_ops.get(name)
            if op is None:
                return [
                    *lines,
                    f"    raise NotImplementedError({'the file has no function ' + name!a})",
                    "return backward",
                ]
            if step.outs:
                lines.append(f"    dys = [sums.get(name, np.zeros_like(t[name])) for name in {step.outs!a}]")
            elif self.program.sparse.has_results:
                lines.append(f"    dys = list(map({self.pattern_class()}.upstream, flatten(r{k}, True), dys))")
            binding = step.bind(op.function, given_first=1)
            gradient = "got[parameter]"
            if self.program.sparse.patterns:
                gradient = f"{self.pattern_class()}.gradient_for(patterns.get(name), {gradient})"
            lines += [
                f"    got = {self.call(step, name, binding, f'{self.use(passes.shaped_like)}(r{k}, iter(dys))')}",
                "    if not isinstance(got, dict):",
                f"        raise TypeError({name + ' must return {input name: gradient}'!a})",
                f"    for parameter, name in {list(step.sources.items())!a}:",
                "        if got.get(parameter) is not None:",
                f"            sums[name] = sums.get(name, 0) + {gradient}",
            ]
        return [*lines, "    return [sums.get(name) for name in wrt]", "return backward"]

    def function(self) -> list[str]:
        rows = {
            s.op: f"def op_{s.op}({', '.join(s.parameters)}):\n    return {s.row.call}" for s in self.steps if s.row
        }
        result = f"r{len(self.steps) - 1}"
        if self.framework.vjp is None and self.request["order"] > 0:
            ending = self.handwritten_backward()
        else:
            outputs = f"flatten({result}, {self.framework.vjp is None}) or flatten({result}, True)"
            if self.program.sparse.has_results:
                kind = self.pattern_class()
                outputs = f"[{kind}.as_array(y)[0] if {kind}.is_sparse(y) else y for y in {outputs}]"
            ending = [f"return {outputs}"]
        return [*self.patterns(), *rows.values(), "\n    ".join(["def f(t, draw=0):", *self.forward(), *ending])]

    def passes(self, values: dict[str, Value]) -> tuple[list[str], str]:
        """The data, and the expression for the results."""
        request, vjp = self.request, self.framework.vjp
        data = [f"t = {self.inputs(values)}", f"dys = {self.dys()}"]
        if self.owns:
            if getattr(self.program.owned, "sparse", None):
                self.pattern_class()
            for helper in (owned.reachable, owned.Owned, *self.program.owned.helpers):
                self.use(helper)
            names = list(dict.fromkeys(step.op for step in self.steps if step.row is None))
            root = f"ops[{names[0]!a}]" if len(self.steps) == 1 else f"{{name: ops[name] for name in {names!a}}}"
            taken = [name for name in values if name not in self.program.owned.parameters]
            habits = [key for key in ("tracks_all", "hides_parameters") if getattr(self.program.owned, key, False)]
            settings = "".join(f"owned.{key} = True\n" for key in habits)
            if self.program.was_unbuilt:
                narrow = {
                    name: Value(array, "float32" if dtype == "float64" else dtype)
                    for name, (array, dtype) in values.items()
                }
                data.append(
                    f"owned = Owned(None, [])\nf({self.inputs(narrow)})  # A layer makes its weights in its first call."
                )
            data.append(
                f"owned = {self.use(type(self.program.owned))}({root}, {taken!a})\n{settings}t = owned.bind(t, {request['wrt']!a})"
            )
        if way_of(request):
            return self.transformed_passes(values, data)
        if request["order"] == 0:
            return data, "f(t)"
        data.append(f"wrt = {request['wrt']!a}")
        if vjp:
            self.use(vjp)
        if "companion" in request:
            own = int(request["companion"]["first"])
            data += [
                f"other = {self.inputs(edited(values, request['companion']['edits'], self.payload))}",
                f"other_dys = {self.dys()}",
            ]
            data += ["other.update({name: t[name] for name in owned.parameters if name in t})"] if self.owns else []
            points, dys = ("[other, t]", "[other_dys, dys]") if own else ("[t, other]", "[dys, other_dys]")
            if vjp:
                self.use(passes.gradients)
                pullback = self.framework.pullback and self.use(self.framework.pullback)
                return data, f"{self.use(passes.interleaved)}(vjp, {pullback}, f, {points}, wrt, {dys}, {own})"
            backs = f"[f(p, k != {own}) for k, p in enumerate({points})][::{1 - 2 * own}]"
            return data, f"[back(d) for back, d in zip({backs}, [dys, other_dys])][0]"
        if request["order"] == 2:
            data.append(self.directions("ddxs"))
            return data, f"{self.use(passes.second_gradients)}(vjp, f, t, wrt, dys, ddxs)"
        if not request.get("twice"):
            return data, f"{self.use(passes.gradients)}(vjp, f, t, wrt, dys)[1]" if vjp else "f(t)(dys)"
        data.append(f"earlier_dys = {self.dys(EARLIER_DY)}")
        if vjp:
            return data, f"{self.use(passes.gradients)}(vjp, f, t, wrt, dys, earlier_dys)[1]"
        return data, "list(map(f(t), [earlier_dys, dys]))[1]"

    def directions(self, key: str) -> str:
        return f"{key} = [{', '.join(self.literal(value) for value in decode_all(self.query[key], self.payload))}]"

    def transformed_passes(self, values: dict[str, Value], data: list[str]) -> tuple[list[str], str]:
        request, way = self.request, way_of(self.request)
        needed = {"vjp", *TOOLS_OF_WAY[way or ""]}
        tools = [f"{key!a}: {self.use(tool)}" for key, tool in tools_of(self.framework).items() if key in needed]
        data += [f"tools = {{{', '.join(tools)}}}", f"wrt = {request['wrt']!a}"]
        for helper in (passes.gradients, *HELPERS_OF_WAY[way or ""]):
            self.use(helper)
        if request.get("forward"):
            return [*data, self.directions("tangents")], "tangents_of(tools, f, t, wrt, tangents)"
        if way == "forward":
            call = f"{self.use(transforms.mixed_second_gradients)}(tools, f, t, wrt, dys, ddxs, "
            return [*data, self.directions("ddxs")], f"{call}{request['transform']['around']!a})"
        transform, free = free_part(self.program, request)
        other = request.get("companion") and self.inputs(edited(values, request["companion"]["edits"], self.payload))
        data += [f"other = {other}", f"free = {free!a}", f"transform = {transform!a}", "draw = 0", *self.start()]
        if request["order"] == 0:
            return data, "transformed(tools, f, t, other, free, None, transform)[0]"
        return data, "list(map(dict(zip(free, transformed(tools, f, t, other, free, dys, transform)[1])).get, wrt))"

    def test(self) -> str:
        assertion = self.assertion
        kind, terms, shape = assertion["kind"], assertion["terms"], assertion["shape"]
        lines = [f"print('expected:', {assertion['expectation']!a}, flush=True)"]
        if kind == "timeout":
            lines.append("import signal\nsignal.alarm(60)")
        if kind == "mutates_input":
            watched = (
                f"[t[{assertion['input']!a}]]" if assertion["input"] != "dy" else "[dy for dy in dys if dy is not None]"
            )
            lines.append(f"watched = {watched}\nbefore = [to_numpy(x).copy() for x in watched]")
        lines.append(
            f"try:\n    results = [None if y is None else {self.use(passes.as_parts)}(to_numpy(y)) for y in run()]\n"
            "except Exception as error:"
        )
        lines.append(f"    print('got:', type(error).__name__, error)\n    sys.exit({int(not assertion['rejects'])})")
        if kind == "mutates_input":
            lines.append("got = [to_numpy(x) for x in watched]\nprint('got:', got, 'from', before)")
            lines.append("sys.exit(not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(got, before)))")
        elif kind == "nondeterministic":
            lines.append(
                f"got = [float(as_parts(to_numpy(run()[{terms[0]['tensor']}])).flat[{terms[0]['index']}]) for _ in range(20)]"
            )
            lines.append(
                f"print('got:', got)\nsys.exit(not np.ptp(got) <= {float(assertion['high']) - float(assertion['low'])!r})"
            )
        elif shape:
            lines.append(f"got = np.shape(results[{shape['tensor']}]) if len(results) > {shape['tensor']} else None")
            lines.append(f"print('got: shape', got)\nsys.exit(got != {tuple(shape['shape'])!r})")
        elif terms:
            lines.append(
                f"entries = {[(term['tensor'], term['index'], term['sign']) for term in terms]!r}  # Result, index, factor."
            )
            lines.append(
                "got = sum(factor * float(results[k].flat[i]) for k, i, factor in entries if results[k] is not None)"
            )
            lines.append("print('got:', got, 'in', results)")
            excused = "np.isnan(got) or " if assertion["rejects"] else ""
            lines.append(f"sys.exit(not ({excused}{float(assertion['low'])!r} <= got <= {float(assertion['high'])!r}))")
        else:
            lines.append(f"print('got:', results)\nsys.exit({int(assertion['rejects'])})")
        return "\n".join(lines)

    def header(self, path: str, setting: str) -> str:
        title = f"{self.framework.name} {self.framework.version}: {self.assertion['title']}"
        # Python looks for the file's encoding in the first two lines, so no name may stand there.
        lines = [
            "# Exits non-zero while the fault exists.",
            "#",
            *(f"# {line}" for line in textwrap.wrap(ascii(title)[1:-1], 100)),
        ]
        lines += ["import inspect\nimport math\nimport sys\nfrom math import inf, nan", self.framework.preamble.strip()]
        if self.assertion["garbage"]:
            lines.append(
                "import ctypes\nctypes.CDLL(None).mallopt(-6, 170)  # glibc: make uninitialised memory visible"
            )
        lines += self.first_lines
        if path:
            path = os.path.abspath(path)
            lines += [self.framework.setting(False)] if self.framework.setting else []
            lines.append(f"import runpy\nsys.path.insert(0, {os.path.dirname(path)!a})\nops = runpy.run_path({path!a})")
            if self.is_traced:  # A compiler looks a function's module up by its name.
                lines.append("vars(sys.modules.setdefault(ops['__name__'], type(sys)('ops'))).update(ops)")
            lines.append("ops.update(ops.get('GRADCHECK_OPS', {}))")
        return "\n".join([*lines, setting]).rstrip()


def write(program: Program, path: str, setting: str, values: dict[str, Value], request: Json, payload: Payload) -> str:
    writer = Writer(program, request, payload)
    writer.names = list(values)
    function = [writer.containers(), *writer.function()]
    data, results = writer.passes(edited(values, writer.query["edits"], payload))
    data += writer.last_lines
    test = writer.test()
    run = f"def run():\n    return {results}"
    return (
        "\n\n".join(
            [
                writer.header(path, setting),
                *map(source_of, writer.helpers),
                *function,
                run,
                "\n".join(data),
                test,
            ]
        )
        + "\n"
    )
