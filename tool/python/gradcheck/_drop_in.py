"""What the drop-ins share."""

from __future__ import annotations

import collections
import threading
import warnings
from collections.abc import Callable
from typing import Any

tally: collections.Counter[str] = collections.Counter()
_here = threading.local()


class NotCheckedWarning(UserWarning):
    """Part of a call went to the framework's own checker."""


def is_delegating() -> bool:
    return getattr(_here, "is_delegating", False)


def delegate(reason: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    tally["left to the framework's checker"] += 1
    warnings.warn(f"gradcheck leaves this to {original.__module__}.{original.__name__}: {reason}", NotCheckedWarning, 3)
    _here.is_delegating = True
    try:
        return original(*args, **kwargs)
    finally:
        _here.is_delegating = False
