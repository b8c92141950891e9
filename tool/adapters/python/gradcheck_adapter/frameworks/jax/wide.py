"""Keeps a JAX function in float64, whatever it casts to. Every primitive is bound through one method, which is
stood in for while the oracle runs; `jit` keeps what it traces meanwhile apart."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gradcheck_adapter.framework import Native

from .lending import enable_x64

BY_PRECISION = [np.dtype(dtype) for dtype in (jnp.float64, jnp.float32, jnp.float16, jnp.bfloat16)]
WIDE, NARROW = BY_PRECISION[0], BY_PRECISION[1:]
DTYPE_PARAMETERS = ("new_dtype", "preferred_element_type", "dtype")
# These must see their arguments as they are.
UNTOUCHED = ("convert_element_type", "bitcast_convert_type", "stage")


@functools.cache
def context() -> Any:
    """In this thread, while the oracle runs: the dtype of each shape that the narrow run draws."""
    return jax.make_user_context(None)


def is_narrow(value: Any) -> bool:
    return isinstance(getattr(value, "dtype", None), np.dtype) and value.dtype in NARROW


def widened(value: Any) -> Any:
    return jax.lax.convert_element_type(value, WIDE) if is_narrow(value) else value


def results_in(jaxpr: Any, followed: list[bool]) -> Iterator[tuple[str, Any, bool]]:
    """Each result's primitive and type, and whether it depends on those constants and arguments that are followed."""
    depends = {id(v) for v, is_followed in zip([*jaxpr.constvars, *jaxpr.invars], followed) if is_followed}
    for equation in jaxpr.eqns:
        given = [id(v) in depends for v in equation.invars]
        depends.update(id(v) for v in equation.outvars if any(given))
        yield from ((equation.primitive.name, v.aval, any(given)) for v in equation.outvars)
        for inner in programs_in(equation.params):
            passed = given if len(given) == len(inner.invars) else [any(given)] * len(inner.invars)
            yield from results_in(inner, [False] * len(inner.constvars) + passed)


def programs_in(params: dict[str, Any]) -> list[Any]:
    return [getattr(p, "jaxpr", p) for p in jax.tree.leaves(params) if isinstance(p, (core.Jaxpr, core.ClosedJaxpr))]


def wide_bind(bind: Any) -> Any:
    def call(primitive: Any, *args: Any, **params: Any) -> Any:
        if (
            context().value is None
            or primitive.multiple_results
            or primitive.name in UNTOUCHED[1:]
            or programs_in(params)
        ):
            return bind(primitive, *args, **params)
        params.update((key, WIDE) for key in DTYPE_PARAMETERS if params.get(key) is not None and params[key] in NARROW)
        return bind(primitive, *(args if primitive.name in UNTOUCHED else map(widened, args)), **params)

    return call


def as_traced(lower: Any) -> Any:
    """Lowering traces more code, such as a scan's slices, whose types are already settled."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with context()(None):
            return lower(*args, **kwargs)

    return call


def narrow_uniform(uniform: Any) -> Any:
    """Every float sampler starts from it, and one key gives other numbers in another dtype."""

    def call(key: Any, shape: Any = (), dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        draws = dict(context().value or ())
        if tuple(shape) not in draws:
            return uniform(key, shape, dtype, *args, **kwargs)
        narrow = draws[tuple(shape)]
        if args and isinstance(args[0], (np.ndarray, np.generic)):
            # A bound that lies just inside an open interval must not be rounded onto its end.
            low = args[0].astype(narrow)
            args = (np.where(low.astype(WIDE) < args[0], np.nextafter(low, np.array(np.inf, narrow)), low), *args[1:])
        with context()(None):
            drawn = uniform(key, shape, narrow, *args, **kwargs)
        return widened(drawn)

    return call


class JaxWidener:
    knows_sides = False

    def __init__(self) -> None:
        self.has_acted = self.wants_record = True  # Compiled code does not show whether it has anything to widen.
        self.has_adapted = False
        self.draws: tuple[Any, ...] = ()

    def record(self, inputs: list[Native], run: Callable[[], list[Native]]) -> str:
        with enable_x64(any(x.dtype.itemsize > 4 and x.dtype.kind != "i" for x in inputs)):
            traced = jax.make_jaxpr(run)()
        forms = {(x.shape, x.dtype) for x in inputs if jnp.issubdtype(x.dtype, jnp.inexact)}
        followed = [(v.aval.shape, v.aval.dtype) in forms for v in traced.jaxpr.constvars]
        results = [result for result in results_in(traced.jaxpr, followed) if is_narrow(result[1])]
        draws = {aval.shape: aval.dtype for name, aval, _ in results if name == "bitcast_convert_type"}
        self.draws = tuple(draws.items())
        return str(max((aval.dtype for _, aval, depends in results if depends), key=BY_PRECISION.index, default=WIDE))

    @contextlib.contextmanager
    def widened(self, takes_sides: bool) -> Iterator[None]:
        uniform = jax.random.uniform
        with contextlib.ExitStack() as stack:
            stack.enter_context(context()(self.draws))
            stack.enter_context(mock.patch.object(core.Primitive, "bind", wide_bind(core.Primitive.bind)))
            if lower := getattr(mlir := sys.modules.get("jax._src.interpreters.mlir"), "lower_jaxpr_to_module", None):
                stack.enter_context(mock.patch.object(mlir, "lower_jaxpr_to_module", as_traced(lower)))
            for module in (jax.random, sys.modules[uniform.__module__]):
                stack.enter_context(mock.patch.object(module, "uniform", narrow_uniform(uniform)))
            yield
