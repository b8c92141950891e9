"""What the adapter raises, and how it words the exceptions of others."""

from __future__ import annotations

import os
import traceback

OWN_FILES = (
    os.path.dirname(globals().get("__file__", "gradcheck_adapter/")),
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


def describe(error: BaseException) -> str:
    """The traceback without the adapter's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = summary
    while part:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(OWN_FILES)]
        part = part.__cause__ or part.__context__
    return "".join(summary.format()).rstrip()
