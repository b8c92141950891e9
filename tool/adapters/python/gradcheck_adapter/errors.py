"""What the adapter raises, and how it words the exceptions of others."""

from __future__ import annotations

import os
import signal
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

OWN_FILES = (
    os.path.dirname(globals().get("__file__", "gradcheck_adapter/")),
    os.path.dirname(globals().get("__file__", "gradcheck_adapter/")).removesuffix("_adapter") + "/_",
    "gradcheck_adapter/",
    "<frozen ",
    "<string>",
)


class CannotStart(Exception):
    """Carries a message that is complete without a traceback."""


class NotCheckable(TypeError):
    """The call holds something that gradcheck cannot differentiate."""


class Unsupported(Exception):
    """The framework has no call for the case."""


class Lent(threading.local):
    depth = 0  # Of the checks that run in this thread of the user's own program.


lent = Lent()


def let_through(error: BaseException) -> None:
    """Raises it again if the user's program means it to end the check, as its alarm does."""
    if lent.depth:
        handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
        frames = traceback.walk_tb(error.__traceback__)
        if isinstance(error, TimeoutError) or any(frame.f_code in handlers for frame, _ in frames):
            raise error


class Suppressor:
    """For calls whose exception need not be reported, since a plain call will meet it too. That holds only if the
    same call throws again."""

    def __init__(self) -> None:
        self.sporadic: Exception | None = None

    def __call__(self, work: Callable[[], T]) -> T | None:
        errors: list[Exception] = []
        for _ in range(2):
            try:
                result = work()
            except NotCheckable:
                raise
            except Exception as error:
                let_through(error)
                errors.append(error)
            else:
                self.sporadic = self.sporadic or next(iter(errors), None)
                return result
        return None


def describe(error: BaseException) -> str:
    """The traceback without the adapter's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = summary
    while part:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(OWN_FILES)]
        part = part.__cause__ or part.__context__
    return "".join(summary.format()).rstrip()
