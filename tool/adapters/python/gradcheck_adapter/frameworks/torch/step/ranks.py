"""Keeps the ranks of a check in step, through the store of torch.distributed. The program's own process groups carry
none of this, so a rank can still be heard when it has left the others in the middle of a step."""

from __future__ import annotations

import contextlib
import itertools
import json
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch.distributed as dist

from gradcheck_adapter.errors import describe, let_through

T = TypeVar("T")
BEAT_SECONDS = 0.25
SILENT_SECONDS = 15.0  # A rank whose beat has stopped for so long is dead.
LONGEST_NAP = 0.005
WAKE = signal.SIGRTMAX - 1
AT_AN_EXCHANGE = "has finished the step"

_checks = itertools.count()


class Mishap(BaseException):
    """Ends a check on all ranks. `kind` is that of a finding, or `misuse`, or `doubt`. No step catches it."""

    def __init__(self, kind: str, message: str, ranks: list[int], trace: str = "", parameter: str = "") -> None:
        super().__init__(kind, message, ranks, trace, parameter)
        self.kind, self.message, self.ranks, self.trace, self.parameter = kind, message, ranks, trace, parameter


class Misuse(ValueError):
    """The check was called in a way that cannot work."""


def in_words(ranks: list[int]) -> str:
    *most, last = map(str, ranks)
    return f"ranks {', '.join(most)} and {last}" if most else f"rank {last}"


def kind_of(error: BaseException) -> str:
    if isinstance(error, Misuse):
        return "misuse"
    if not isinstance(error, Exception):
        return "doubt"
    names = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    return "gradient_throws" if "_engine_run_backward" in names else "forward_throws"


class Ranks:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.is_distributed = dist.is_available() and dist.is_initialized()
        self.rank: int = dist.get_rank() if self.is_distributed else 0
        self.count: int = dist.get_world_size() if self.is_distributed else 1
        if self.count > 1:
            self.store = dist.PrefixStore(f"gradcheck/{next(_checks)}", dist.distributed_c10d._get_default_store())
        self.exchanges = itertools.count()
        self.busy_since: float | None = None  # While the program's code runs, and this rank waits for no other.
        self.waits_for: tuple[str, str] | None = None  # A key of the store, and what that means.
        self.beats: dict[int, tuple[Any, float]] = {}  # The last that was heard of each rank, and when.
        self.alarm: Mishap | None = None
        self.is_over = threading.Event()

    def named(self, text: str) -> str:
        return f"on rank {self.rank}, {text}" if self.is_distributed else text

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Whatever ends this on one rank ends it on all, with the same Mishap."""
        with contextlib.ExitStack() as stack:
            can_wake = threading.current_thread() is threading.main_thread()
            if can_wake:
                stack.callback(signal.signal, WAKE, signal.signal(WAKE, self.wake) or signal.SIG_DFL)
            watcher = threading.Thread(target=self.watch, args=(can_wake,), name="gradcheck", daemon=True)
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(self.is_over.set)
            try:
                yield
                self.leave()
            except BaseException as error:
                self.busy_since = None
                self.end(error)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self.busy_since = time.monotonic()
        try:
            yield
        finally:
            self.busy_since = None

    def gather(self, value: Any) -> list[Any]:
        if self.count == 1:
            return [value]
        name = f"exchange {next(self.exchanges)}"
        keys = [f"{name}/{rank}" for rank in range(self.count)]
        self.store.set(keys[self.rank], json.dumps(value))
        self.wait(keys, AT_AN_EXCHANGE)
        return [json.loads(self.store.get(key)) for key in keys]

    def from_first(self, work: Callable[[], T]) -> T:
        first: T = self.gather(work() if self.rank == 0 else None)[0]
        return first

    def wait(self, keys: list[str], meaning: str) -> None:
        was_busy, self.busy_since, self.waits_for = self.busy_since is not None, None, (keys[0], meaning)
        start = looked = time.monotonic()
        nap, stuck = 5e-5, None
        try:
            while not self.store.check(keys):
                time.sleep(nap := min(1.5 * nap, LONGEST_NAP))
                if self.alarm:
                    raise self.alarm
                if time.monotonic() - looked > 4 * BEAT_SECONDS:
                    looked = time.monotonic()
                    stuck = self.look_around(looked - start, stuck)
        finally:
            self.waits_for = None
        self.busy_since = time.monotonic() if was_busy else None

    def silent_ranks(self) -> list[int]:
        now = time.monotonic()
        for rank in range(self.count):
            beat = json.loads(self.store.get(f"beat/{rank}")) if self.store.check([f"beat/{rank}"]) else None
            if beat and (rank not in self.beats or self.beats[rank][0] != beat):
                self.beats[rank] = beat, now
        limit = max(min(SILENT_SECONDS, self.timeout), 8 * BEAT_SECONDS)
        return [rank for rank, (_, heard) in sorted(self.beats.items()) if now - heard > limit]

    def look_around(self, waited: float, before: list[Any] | None) -> list[Any] | None:
        """Raises if the wait cannot end. Returns the ranks' beats if all of them wait."""
        if silent := self.silent_ranks():
            raise Mishap("crash", f"{in_words(silent)} died, or froze", silent)
        if missing := [rank for rank in range(self.count) if rank not in self.beats]:
            if waited > self.timeout:
                message = f"{in_words(missing)} did not join within {self.timeout:g} s; every rank must make the call"
                raise Mishap("misuse", message, missing)
            return None
        beats = [self.beats[rank][0] for rank in range(self.count)]
        if not all(waits_for for _, waits_for in beats):
            return None
        if not before or any(old[1] != new[1] for old, new in zip(before, beats)):
            return beats
        if any(new[0] - old[0] < 4 for old, new in zip(before, beats)):
            return before
        places: dict[str, list[int]] = {}
        for rank, (_, (_, meaning)) in enumerate(beats):
            places.setdefault(meaning, []).append(rank)
        message = "; ".join(f"{in_words(ranks)}: {meaning}" for meaning, ranks in places.items())
        # Collectives that are asynchronous in the program are not here, so the wait may be the check's own doing.
        kind = "timeout" if AT_AN_EXCHANGE in places else "doubt"
        raise Mishap(kind, f"the ranks make different collective calls ({message})", list(range(self.count)))

    def watch(self, can_wake: bool) -> None:
        for beat in itertools.count():
            since = self.busy_since
            if not self.alarm and since is not None and time.monotonic() - since > self.timeout:
                message = f"the step did not return within {self.timeout:g} s"
                self.alarm = Mishap("timeout", self.named(message), [self.rank])
            if self.count > 1:
                with contextlib.suppress(RuntimeError):  # The main thread will find that the store is gone.
                    self.store.set(f"beat/{self.rank}", json.dumps([beat, self.waits_for]))
                    if self.alarm or self.store.check(["mishap"]):
                        self.alarm = self.first("mishap", self.alarm)
            if self.alarm and can_wake and self.busy_since is not None:
                signal.pthread_kill(threading.main_thread().ident or 0, WAKE)
            if self.is_over.wait(BEAT_SECONDS):
                return

    def wake(self, *_: Any) -> None:
        if self.alarm and self.busy_since is not None:
            self.busy_since = None
            raise self.alarm

    def first(self, key: str, own: Mishap | None) -> Mishap:
        """The one that any rank has posted first."""
        posted = self.store.compare_set(key, "", json.dumps(own.args)) if own else self.store.get(key)
        return Mishap(*json.loads(posted))

    def end(self, error: BaseException) -> None:
        if isinstance(error, Mishap):
            own = error
        else:
            kind = kind_of(error)
            text = str(error) if kind == "misuse" else f"the step raised {type(error).__name__}: {error}".rstrip(": ")
            own = Mishap(kind, self.named(text), [self.rank], describe(error))
        try:
            agreed = self.agree_on(own) if self.count > 1 else own
        except RuntimeError as lost:  # Unless a launcher holds the store, rank 0 does.
            agreed = Mishap("crash", f"rank 0 died, or whatever else holds the ranks' store: {lost}", [0])
        if not isinstance(error, (Exception, Mishap)):
            raise error
        if not isinstance(error, Mishap):
            let_through(error)
        raise agreed from error

    def agree_on(self, own: Mishap) -> Mishap:
        """A rank that dies in a collective makes the others throw, so the roll is called before anyone is blamed."""
        first = self.first("mishap", own)
        self.store.set(f"ended/{self.rank}", "1")
        awaited = [rank for rank in range(self.count) if rank not in first.ranks]
        deadline = time.monotonic() + min(SILENT_SECONDS, self.timeout) + 12 * BEAT_SECONDS
        while not self.store.check([f"ended/{rank}" for rank in awaited] or ["mishap"]):
            silent = [rank for rank in self.silent_ranks() if not self.store.check([f"ended/{rank}"])]
            if silent and first.kind not in ("timeout", "crash"):
                first = Mishap("crash", f"{in_words(silent)} died, or froze", silent)
            if set(silent) & set(awaited) or time.monotonic() > deadline:
                break
            time.sleep(LONGEST_NAP)
        agreed = self.first("agreed", first)
        self.leave(agreed.ranks if agreed.kind in ("crash", "misuse") else [])
        return agreed

    def leave(self, absent: list[int] | None = None) -> None:
        """Rank 0 may hold the store, so it is the last to go."""
        if self.count == 1:
            return
        self.is_over.set()
        self.store.set(f"left/{self.rank}", "1")
        keys = [f"left/{rank}" for rank in range(self.count) if rank == 0 or rank not in (absent or ())]
        deadline = time.monotonic() + 12 * BEAT_SECONDS
        while self.rank == 0 and not self.store.check(keys) and time.monotonic() < deadline:
            time.sleep(LONGEST_NAP)
