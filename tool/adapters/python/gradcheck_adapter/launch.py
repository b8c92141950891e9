"""Starts the worker, or says why it cannot start."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys

from .errors import CannotStart, describe
from .frameworks import OUTLINES, PLAIN, part_of
from .versions import refuse_if_too_old
from .wire.channel import PROTOCOL, READ_AHEAD, Channel

PR_SET_PDEATHSIG = 1


def main(name: str, device: str, user_file: str = "") -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # An op that hangs never reads again.
    sys.dont_write_bytecode = True
    os.set_inheritable(3, False)
    os.set_inheritable(5, False)
    channel = Channel(os.fdopen(3, "rb", READ_AHEAD), socket.socket(fileno=os.dup(3)).sendall, 5)
    try:
        refuse_if_too_old(name)
        framework = part_of(name, "target").create(device)
        from .audit.worker import AuditWorker  # These need NumPy, whose absence is reported below.
        from .run.user_file import load

        gc.freeze()  # Or each full collection would walk all of the framework. The user's file must stay in view.
        worker = AuditWorker(framework, load(user_file, framework) if user_file else {}, user_file)
    except ModuleNotFoundError as error:
        missing = (error.name or "").split(".")[0]
        if missing in (name, PLAIN.name):
            package = OUTLINES[missing].pip_package
            reason = (
                f"{missing} is not installed in {sys.executable}; install it with"
                f" `{sys.executable} -m pip install {package}`, or name another Python with --python"
            )
        else:
            reason = describe(error)
    except BaseException as error:
        reason = str(error) if isinstance(error, CannotStart) else describe(error)
    else:
        with contextlib.ExitStack() as stack:
            part_of(name, "lending").use_full_float32(stack)  # The user's file may have turned TF32 on.
            worker.serve(channel)
        return
    channel.send({"protocol": PROTOCOL, "error": reason})
