"""A drop-in for jax.test_util.check_grads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.test_util

from . import _drop_in
from ._api import check
from ._live import NotCheckable

__all__ = ["check_grads"]

_ORIGINAL = jax.test_util.check_grads


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Takes what JAX's takes. The step and the tolerances count only for what is left to JAX."""
    __tracebackhide__ = True
    args = tuple(args)
    left = [mode for mode in ("fwd", "rev", "lin") if mode in modes and (mode != "rev" or order > 2)]
    reason = "forward mode, and any order above 2"
    if "rev" in modes:
        # JAX's checker differentiates Python numbers too.
        arrays = jax.tree.map(lambda x: jax.numpy.asarray(x) if isinstance(x, (float, complex)) else x, args)
        try:
            result = check(f, *arrays, framework="jax", order=min(max(order, 1), 2))
        except NotCheckable as error:
            left, reason = [*left, "rev"], str(error)
        else:
            _drop_in.tally[result.verdict] += 1
            if result.verdict == "fail":
                raise result._error if result._error and result.findings[0].traceback else AssertionError(str(result))
            if result.verdict != "pass":
                left, reason = [*left, "rev"], str(result.reason)
    if left:
        _drop_in.delegate(reason, _ORIGINAL, f, args, order, tuple(dict.fromkeys(left)), atol, rtol, eps)
