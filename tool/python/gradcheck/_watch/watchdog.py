"""Stops a check whose op hangs, and tells a crash in it from an end that came from outside."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import signal
import threading
from collections.abc import Iterator
from typing import Any, TextIO

from gradcheck_adapter.wire.channel import Json

from .._engine import Hung, on_each_request

LAST_RESORT = 5.0  # Seconds beyond the timeout. No exception reaches native code, so the process ends then.


def is_plain(request: Json) -> bool:
    """Whether it is at the case's own point, and no plan of many calls."""
    return not ({"runs", "companion"} & request.keys() or any(query["edits"] for query in request.get("queries", ())))


@contextlib.contextmanager
def guarded(timeout: float, crash_file: TextIO, hang_file: TextIO) -> Iterator[None]:
    """The files receive the stack of a crash, and of a hang that ends the process. `Hung` says if the call was plain."""
    current: Json | None = None
    has_alarm = threading.current_thread() is threading.main_thread()

    def ring(*_: Any) -> None:
        raise Hung(is_plain(current or {}))

    def arm(request: Json | None) -> None:
        nonlocal current
        current, is_working = request, request is not None
        if has_alarm:
            signal.setitimer(signal.ITIMER_REAL, is_working * timeout)
        if is_working:
            faulthandler.dump_traceback_later(timeout + LAST_RESORT, file=hang_file, exit=True)
        else:
            faulthandler.cancel_dump_traceback_later()

    with contextlib.ExitStack() as stack:
        stack.callback(functools.partial(faulthandler.enable, 2) if faulthandler.is_enabled() else faulthandler.disable)
        faulthandler.enable(crash_file, all_threads=False)
        if has_alarm:
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, ring) or signal.SIG_DFL)
        stack.callback(arm, None)
        stack.enter_context(on_each_request(arm))
        arm({})
        yield
