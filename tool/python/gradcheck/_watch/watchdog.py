"""Stops a check whose op hangs, and tells a crash in it from an end that came from outside."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import signal
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from .._engine import Hung, on_each_request

# Seconds beyond the timeout. By the first the engine has given its verdict. The second is for native code, which
# no exception reaches, and ends the process.
GRACE, LAST_RESORT = 0.5, 5.0


def ring(*_: Any) -> None:
    raise Hung


@contextlib.contextmanager
def guarded(timeout: float, crash_file: TextIO, hang_file: TextIO) -> Iterator[None]:
    """The files receive the stack of a crash, and of a hang that ends the process."""
    has_alarm = threading.current_thread() is threading.main_thread()

    def arm(is_working: bool) -> None:
        if has_alarm:
            signal.setitimer(signal.ITIMER_REAL, is_working * (timeout + GRACE))
        if is_working:
            faulthandler.dump_traceback_later(timeout + LAST_RESORT, file=hang_file, exit=True)
        else:
            faulthandler.cancel_dump_traceback_later()

    with contextlib.ExitStack() as stack:
        stack.callback(functools.partial(faulthandler.enable, 2) if faulthandler.is_enabled() else faulthandler.disable)
        faulthandler.enable(crash_file, all_threads=False)
        if has_alarm:
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, ring) or signal.SIG_DFL)
        stack.callback(arm, False)
        stack.enter_context(on_each_request(arm))
        arm(True)
        yield
