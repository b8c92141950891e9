"""A drop-in for jax.test_util.check_grads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.test_util
from gradcheck_adapter.errors import NotCheckable

from . import _drop_in
from ._api import check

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
    # JAX's checker differentiates Python numbers too.
    arrays = jax.tree.map(lambda x: jax.numpy.asarray(x) if isinstance(x, (float, complex)) else x, args)
    wants_forward = "fwd" in modes or "lin" in modes
    try:
        result = check(
            f, *arrays, framework="jax", order=min(max(order, 1), 2), ways="forward" if wants_forward else None
        )
    except NotCheckable as error:
        reason = str(error)
    else:
        finding = result.findings[0] if result.findings else None
        # Forward mode is held to reverse mode, which need not work if it was not asked for.
        is_settled = "rev" in modes or (finding.way == "forward" if finding else result.verdict == "pass")
        if is_settled:
            _drop_in.tally[result.verdict] += 1
        if finding and is_settled:
            raise result._error if result._error and finding.traceback else AssertionError(str(result))
        reason = "any order above 2" if order > 2 else result.reason or ""
        if finding or (wants_forward and "forward" not in result.ways):
            reason = reason or "there is no verified reverse mode to hold forward mode to"
    if reason:
        _drop_in.delegate(reason, _ORIGINAL, f, args, order, modes, atol, rtol, eps)
