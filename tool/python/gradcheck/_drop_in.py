"""What the drop-ins share."""

from __future__ import annotations

import collections
import threading
import warnings
from collections.abc import Callable
from typing import Any

from gradcheck_adapter.errors import NotCheckable

from ._api import Checked, check_call
from ._live import name_of, place_of_caller
from ._options import options
from ._result import Finding

GROSS = 0.05  # As a `tolerance`.
NEGLIGIBLE = 1e-8  # A thousandth of what the originals overlook by default.
tally: collections.Counter[str] = collections.Counter()
_here = threading.local()


class NotCheckedWarning(UserWarning):
    """Part of a call went to the framework's own checker."""


def original_of(checker: Any) -> Any:
    """The pytest plugin may have replaced it."""
    return getattr(checker, "gradcheck_original", checker)


def is_delegating() -> bool:
    return getattr(_here, "is_delegating", False)


def delegate(reason: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    tally["left to the framework's checker"] += 1
    message = f"gradcheck leaves this to {original.__module__}.{original.__name__}: {reason}"
    try:
        warnings.warn(message, NotCheckedWarning, 3)
    except NotCheckedWarning as warning:  # Under -W error, the call must still end as it would without gradcheck.
        warnings.showwarning(warning, NotCheckedWarning, *place_of_caller())
    return ask(original, *args, **kwargs)


def ask(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    was_delegating, _here.is_delegating = is_delegating(), True
    try:
        return original(*args, **kwargs)
    finally:
        _here.is_delegating = was_delegating


def check_with_options(function: Callable[..., Any], args: tuple[Any, ...], given: dict[str, Any]) -> Checked:
    """With what an options file says of the function, and of the custom gradients that it turns out to use."""

    def check(keys: dict[str, Any]) -> Checked:
        if keys.pop("leave_out", False):
            raise NotCheckable("the options leave it out")
        keys["skip"] = [*as_list(given.get("skip")), *as_list(keys.get("skip"))] or None
        keys["ways"] = [*as_list(given.get("ways")), *as_list(keys.get("ways"))] or None
        checked = check_call(function, args, {**given, **keys})
        sizes = [abs(x or 0) if f.got is not None else 1 for f in checked.result.findings for x in (f.got, f.expected)]
        if "tolerance" in keys and sizes and all(size < NEGLIGIBLE for size in sizes):
            raise NotCheckable("the gradient is approximate, and too near zero for a share of it to bound its error")
        return checked

    own = options.of(name_of(function), function)
    with options.collecting() as met:
        checked = check(dict(own))
    inherited = options.inherited([op for op in met if op != name_of(function)])
    return check({**own, **inherited}) if inherited and checked.result.verdict != "pass" else checked


def as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) else list(value or ())


def within_tolerance(
    checked: Checked, atol: float, rtol: float, passes_original: Callable[[], bool], again: Callable[[float], Checked]
) -> Checked | None:
    """For a caller who gave a tolerance: None if that admits the failure, or else the one that stands."""

    def is_of_numbers(finding: Finding) -> bool:
        return finding.kind == "wrong_gradient" and finding.got is not None

    def is_admitted(finding: Finding) -> bool:
        entry = finding.jacobian or vars(finding)
        got, expected = float(entry["got"]), float(entry["expected"])
        return abs(got - expected) <= atol + rtol * abs(expected)

    findings = checked.result.findings
    if findings[0].cause != "circumstance":
        if not all(map(is_of_numbers, findings)) or not passes_original():
            return checked
        # The first finding ended the check, before the calls that the original never makes.
        checked = again(GROSS)
        findings = [finding for finding in checked.result.findings if finding.cause == "circumstance"]
    return None if all(is_of_numbers(finding) and is_admitted(finding) for finding in findings) else checked
