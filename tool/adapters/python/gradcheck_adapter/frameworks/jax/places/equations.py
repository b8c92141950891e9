"""A JAX function as equations that know their source lines."""

from __future__ import annotations

import collections
import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.array import ArrayImpl
from jax.extend import core

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.places.sites import OWN, Frame, Stack, def_line, folder_of, is_plumbing

JAX = (folder_of(jax),)
# A cut that JAX makes in these is named as a library's.
LIBRARIES = tuple(folder_of(jax, part) for part in ("_src/nn/", "_src/scipy/", "_src/ops/", "example_libraries"))
TRACING = folder_of(jax, "_src", "interpreters", "partial_eval.py")
CALLS = ("jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "remat2")


def is_float(value: Any) -> bool:
    dtype = getattr(value, "dtype", type(value))
    return not jax.dtypes.issubdtype(dtype, jax.dtypes.extended) and bool(jnp.issubdtype(dtype, jnp.inexact))


def origin_of(debug_info: Any) -> tuple[str, int]:
    """The file and the line of a traced function. Only newer releases have them apart from `name at file:line`."""
    found = re.fullmatch(r"\S+ at (.+):(\d+)", debug_info.func_src_info if debug_info else "")
    return (found[1], int(found[2])) if found else ("", 0)


class Rule(NamedTuple):
    name: str
    names: set[str]
    definition: Frame

    @classmethod
    def of(cls, eqn: Any) -> Rule | None:
        """If it is a custom gradient, and not one of JAX's own."""
        rule = getattr(eqn.params.get("bwd") or eqn.params.get("jvp_jaxpr_fun"), "debug_info", None)
        file, line = origin_of(rule)
        if rule is None or not file or file.startswith((*JAX, *OWN)):
            return None
        name = (eqn.params.get("call_jaxpr") or eqn.params["fun_jaxpr"]).jaxpr.debug_info.func_name  # As before 0.6.
        return cls(name, {name, rule.func_name}, Frame(file, def_line(file, line), rule.func_name))


class Equation:
    """One use of an equation: a jaxpr that is called twice has two for each of its own."""

    def __init__(self, eqn: Any, outer: tuple[Frame, ...]) -> None:
        self.eqn, self.primitive, self.params = eqn, eqn.primitive.name, eqn.params
        self.frames = (*own_frames(eqn), *outer)
        self.rule = Rule.of(eqn)
        self.is_cut = self.primitive == "stop_gradient" and is_float(eqn.outvars[0].aval)
        params, kind = eqn.params, self.primitive
        inner = [params.get("jaxpr") or params["call_jaxpr"]] if kind in (*CALLS, "scan") else []
        inner = params["branches"] if kind == "cond" else [params["body_jaxpr"]] if kind == "while" else inner
        self.bodies = [Body(jaxpr, self.frames) for jaxpr in inner]
        self.within: list[Equation] = [part for body in self.bodies for e in body.equations for part in (e, *e.within)]
        self.name = str(params.get("name") or kind)
        if "call_jaxpr" in params and kind not in CALLS:
            self.name = params["call_jaxpr"].jaxpr.debug_info.func_name

    def is_jaxs_own(self) -> bool:
        """Whether it is a function such as `jnp.where`, with nothing of the user's in it."""
        file = origin_of(self.bodies[0].jaxpr.debug_info)[0] if self.primitive in CALLS[:2] else None
        return bool(file and file.startswith(JAX)) and all(
            not e.is_cut and not e.rule and all(f.file.startswith(JAX) for f in e.frames[: -len(self.frames) or None])
            for e in self.within
        )

    def bind(self, *args: Native) -> list[Native]:
        primitive = self.eqn.primitive
        given = primitive.get_bind_params(self.params)
        functions, params = given if isinstance(given, tuple) else ((), given)  # A pair before JAX 0.9.
        with self.eqn.ctx.manager:
            result = primitive.bind(*functions, *args, **params)
        return list(result) if primitive.multiple_results else [result]


def own_frames(eqn: Any) -> list[Frame]:
    """Up to where its jaxpr was traced. A jaxpr is cached, so the frames beyond may be those of another call."""
    frames = []
    for frame in eqn.source_info.traceback.frames if eqn.source_info.traceback else ():
        if frame.file_name == TRACING and frame.function_name.startswith("trace_to_jaxpr"):
            break
        if not is_plumbing(frame.file_name) and (
            not frame.file_name.startswith(JAX) or frame.file_name.startswith(LIBRARIES)
        ):
            frames.append(Frame.at(frame.file_name, frame.line_num, frame.function_name))
    return frames


class Body:
    def __init__(self, jaxpr: Any, outer: tuple[Frame, ...] = ()) -> None:
        self.jaxpr, self.consts = getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", [])
        self.equations = [Equation(eqn, outer) for eqn in self.jaxpr.eqns]

    def run(self, args: Sequence[Any], constant: Function, apply: Callable[[Equation, list[Any]], Any]) -> list[Any]:
        """On values of any kind. `constant` makes one of an array."""
        values = dict(zip([*self.jaxpr.constvars, *self.jaxpr.invars], [*map(constant, self.consts), *args]))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [constant(atom.val) if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

        for equation in self.equations:
            values.update(zip(equation.eqn.outvars, apply(equation, read(equation.eqn.invars))))
        return read(self.jaxpr.outvars)


@contextlib.contextmanager
def conversions(kind: type, convert: Function) -> Iterator[None]:
    """`convert` gets the key of each conversion of such a value to a Python bool or int, and the plain way to do it."""
    stack = Stack(JAX)

    def method(plain: Function) -> Function:
        return lambda value: convert(stack.key("")[1], lambda: plain(value))

    with contextlib.ExitStack() as patches:
        for name in "__bool__", "__int__", "__index__":
            patches.enter_context(mock.patch.object(kind, name, method(inspect.getattr_static(kind, name))))
        yield


def trace(f: Function, xs: list[Native]) -> Body:
    """Python code that branches on a value is traced along the branches that it takes at `xs`."""
    try:
        return Body(jax.make_jaxpr(lambda *xs: f(*xs))(*xs))
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError):
        taken: dict[Any, collections.deque[Any]] = collections.defaultdict(collections.deque)

    def note(key: Any, plain: Function) -> Any:
        taken[key].append(plain())
        return taken[key][-1]

    with conversions(ArrayImpl, note):
        f(*xs)
    with conversions(jax.core.Tracer, lambda key, plain: taken[key].popleft() if taken[key] else plain()):
        return Body(jax.make_jaxpr(lambda *xs: f(*xs))(*xs))


def linearised(equation: Equation, point: list[Native], args: list[Native]) -> list[Native]:
    """A custom gradient as the linear map that it claims at `point`."""
    moving = [k for k, x in enumerate(point) if is_float(x) and k >= equation.params.get("num_consts", 0)]

    def call(*xs: Native) -> tuple[list[Native], list[Native]]:
        given = dict(zip(moving, xs))
        outputs = equation.bind(*[given.get(k, x) for k, x in enumerate(point)])
        return list(filter(is_float, outputs)), outputs

    floats, back, outputs = jax.vjp(call, *[jax.lax.stop_gradient(jnp.asarray(point[k])) for k in moving], has_aux=True)
    zeros = [jnp.zeros_like(y) for y in floats]
    gradients, ahead = jax.vjp(back, zeros)
    moves = iter(ahead(tuple(jnp.asarray(args[k] - point[k], g.dtype) for k, g in zip(moving, gradients)))[0])
    return [y + next(moves) if is_float(y) else y for y in outputs]


def are_equal(a: Native, b: Native) -> bool:
    if isinstance(a, jax.core.Tracer) or a is b:
        return True
    return bool(np.asarray(a).tobytes() == np.asarray(b).tobytes())
