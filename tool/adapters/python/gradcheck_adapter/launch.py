"""Starts the worker, or says why it cannot start."""

from __future__ import annotations

import ctypes
import importlib
import signal
import sys
import traceback

from .channel import PROTOCOL, Channel

PR_SET_PDEATHSIG = 1
PIP_PACKAGES = {"mlx": "'mlx[cpu]'"}


def main(name: str, device: str, user_file: str = "") -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # An op that hangs never reads again.
    sys.dont_write_bytecode = True
    channel = Channel()
    try:
        framework = importlib.import_module(f".{name}_target", __package__).create(device)
        from .worker import Worker

        worker = Worker(framework, user_file)
    except ModuleNotFoundError as error:
        missing = (error.name or "").split(".")[0]
        if missing in (name, "numpy"):
            package = PIP_PACKAGES.get(missing, missing)
            reason = (
                f"{missing} is not installed in {sys.executable}; install it with"
                f" `{sys.executable} -m pip install {package}`, or name another Python with --python"
            )
        else:
            reason = describe(error)
    except BaseException as error:
        reason = str(error) if isinstance(error, CannotStart) else describe(error)
    else:
        worker.serve(channel)
        return
    channel.send({"protocol": PROTOCOL, "error": reason})


class CannotStart(Exception):
    """Carries a message that is complete without a traceback."""


def describe(error: BaseException) -> str:
    """The traceback without the adapter's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    own = ("gradcheck_adapter/", "<frozen importlib", "<string>")
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(own)]
    return "".join(summary.format()).rstrip()
