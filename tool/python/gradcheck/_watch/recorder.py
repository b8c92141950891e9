"""Keeps the calls that were seen, checks them, and writes one report for each."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import io
import json
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._options import options

MOST_CASES = 8  # For each op.
MOST_ELEMENTS = 1 << 24  # In one case.
UNLIKE_A_DERIVATIVE = {"surrogate", "leave_out", "tolerance", "accuracy"}  # Options that say so of a custom gradient.


def shortened(file: str) -> str:
    path = os.path.relpath(file)
    return file if path.startswith("..") else path


class NotReplayable(Exception):
    pass


@dataclass
class Sighting:
    """One custom gradient. `function` calls it, and `source` is the code that a report points to."""

    op: str
    framework: str
    function: Callable[..., Any]
    source: Any
    # (args, kwargs) -> None; raises NotReplayable
    vet: Callable[..., None] | None = None
    excuse: Callable[..., None] | None = None  # Likewise, after a wrong gradient.
    review: Callable[[list[Any]], None] | None = None  # Likewise, of any findings.
    wrt: list[str] | None = None  # Where the call shows what is differentiated, and its tensors do not.
    # (arguments, wrt) -> options that leave out what the program does not differentiate, and notes
    narrow: Callable[..., tuple[dict[str, Any], list[str]]] | None = None
    place: tuple[str, int] = field(init=False)

    def __post_init__(self) -> None:
        code = getattr(self.source, "__code__", None)
        self.place = (shortened(code.co_filename), code.co_firstlineno) if code else ("", 0)


class Pending(NamedTuple):
    name: str
    sighting: Sighting
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # By the id of each copy. The op may reach the original too, as a module that it is given reaches its parameters.
    originals: dict[int, weakref.ref[Any]]


class Recorder:
    def __init__(self) -> None:
        self.flags: dict[str, Any] = {}
        self.step = 0  # The optimizer step to check, if any.
        self.records = True  # If not, it only tells the options which ops are in use.
        self.lock = threading.Lock()
        self.names: dict[tuple[str, tuple[str, int]], set[str]] = {}
        self.pending: list[Pending] = []
        self.process = 0
        self.is_replaying = False

    def configure(self, folder: str, settings: str) -> None:
        given = json.loads(settings)
        self.step = given["step"]
        self.flags, options.by_op, options.home, options.folder = (
            given["flags"],
            given["options"],
            given["home"],
            folder,
        )

    def name_of(self, sighting: Sighting, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, int]:
        """A name that is the same in every run, and the number of elements."""
        from gradcheck_adapter.run.arguments import Arguments, dtype_of, is_json, is_tensor, takes_gradient

        parts, elements = [], 0
        for name, leaf in Arguments(sighting.function, args, kwargs).leaves.items():
            if is_tensor(leaf):
                elements += math.prod(leaf.shape)
                is_fixed = "float" in dtype_of(leaf) and takes_gradient(leaf) is False
                parts.append(f"{name}={dtype_of(leaf)}{list(leaf.shape)}{':fixed' if is_fixed else ''}")
            else:
                parts.append(f"{name}={repr(leaf) if is_json(leaf) else type(leaf).__name__}")
        return f"{sighting.op}({','.join(parts).replace(' ', '')})", elements

    def notices(self, op: str) -> bool:
        """Whether a call of this op is to be recorded."""
        options.meet(op)
        return self.records and not self.is_ours() and not options.leaves_out(op)

    def is_ours(self) -> bool:
        """Whether what runs now is run by a check."""
        state = sys.modules.get("gradcheck._state")
        return self.is_replaying or bool(state and state.is_checking())

    def check_step(self, framework: str, case_of: Callable[..., dict[str, Any]]) -> None:
        """At once, since the ranks and the parameters are there only now."""
        from gradcheck_adapter.places.sites import Frame, Site, frames_from

        from .._state import borrowed
        from .._step import DEFAULTS, ask_engine, read_options

        sighting, name = Sighting("step", framework, case_of, None), f"step {self.step}"
        for frame in Site.of(map(Frame.running, frames_from(sys._getframe())), ()).named():
            sighting.place = shortened(frame.file), frame.line
        self.skip(sighting, "the process ended before it could be checked", name)
        given = {**self.flags, **options.of("step", None)}
        meant_rules = {op for op, keys in options.by_op.items() if keys.keys() & UNLIKE_A_DERIVATIVE}
        try:
            with borrowed(framework):
                case = case_of(ask_engine, read_options({key: given.get(key) for key in DEFAULTS}), meant_rules)
        except Exception as error:
            return self.skip(sighting, str(error), name)
        self.write(sighting, name, case)

    def wants(self, sighting: Sighting, name: str) -> bool:
        known = self.names.get((sighting.op, sighting.place), set())
        return name not in known and len(known) <= MOST_CASES

    def record(
        self, sighting: Sighting, args: tuple[Any, ...], kwargs: dict[str, Any], copy: Callable[[Any], Any]
    ) -> None:
        from gradcheck_adapter.run.arguments import Arguments, is_tensor, takes_gradient

        name, elements = self.name_of(sighting, args, kwargs)
        with self.lock:
            if not self.wants(sighting, name):
                return
            known = self.names.setdefault((sighting.op, sighting.place), set())
            known.add(name)
            if len(known) > MOST_CASES:
                return self.skip(sighting, f"only its first {MOST_CASES} kinds of call are checked")
        with contextlib.suppress(FileNotFoundError):
            os.remove(f"{self.path_of(sighting, f'{sighting.op}(traced)')}.json")
        if elements > MOST_ELEMENTS:
            return self.skip(sighting, f"its inputs have over {MOST_ELEMENTS} elements", name)
        arguments = Arguments(sighting.function, args, kwargs, merges=True)
        tensors = {key: leaf for key, leaf in arguments.leaves.items() if is_tensor(leaf)}
        copies = {key: copy(leaf) for key, leaf in tensors.items()}
        originals = {id(copies[key]): weakref.ref(x) for key, x in tensors.items() if takes_gradient(x)}
        self.check_at_exit()
        self.pending.append(Pending(name, sighting, *arguments.rebuilt(copies), originals))
        self.skip(sighting, "the process ended before it could be checked", name)

    def skip_traced(self, sighting: Sighting, reason: str) -> None:
        """This is listed only if no other call of the op is."""
        if (sighting.op, sighting.place) not in self.names:
            self.skip(sighting, reason, f"{sighting.op}(traced)")

    @contextlib.contextmanager
    def harmless(self, sighting: Sighting) -> Any:
        """Whatever goes wrong in recording must not reach the program."""
        try:
            yield
        except Exception as error:
            self.skip(sighting, f"its inputs could not be recorded: {type(error).__name__}: {error}")

    def check_at_exit(self) -> None:
        if self.process != os.getpid():
            import multiprocessing.util

            # A forked process leaves its parent's calls to it. Unlike atexit, this also runs in a child of multiprocessing.
            self.process, self.pending = os.getpid(), []
            multiprocessing.util.Finalize(None, self.check_all, exitpriority=100)
            atexit.register(self.check_all)  # Before the framework's own handlers, which were registered earlier.

    def skip(self, sighting: Sighting, reason: str, name: str = "") -> None:
        self.write(
            sighting,
            name or f"{sighting.op}(...)",
            {"verdict": "inconclusive", "reason": f"seen, but not checked: {reason}"},
        )

    def path_of(self, sighting: Sighting, name: str) -> str:
        digest = hashlib.sha256(ascii((name, sighting.place)).encode()).hexdigest()
        return os.path.join(options.folder, f"{digest[:24]}-{os.getpid()}")

    def write(self, sighting: Sighting, name: str, case: dict[str, Any]) -> None:
        framework = sys.modules[sighting.framework]
        report = {
            "schema": 1,
            "target": {"name": sighting.framework, "version": str(framework.__version__)},
            "summary": {},
            "cases": [{**case, "name": name, "op": sighting.op, "file": sighting.place[0], "line": sighting.place[1]}],
        }
        path = self.path_of(sighting, name)
        with contextlib.suppress(FileNotFoundError):  # The process may outlive the run that watches it.
            with open(f"{path}.tmp", "w", encoding="utf-8") as file:
                json.dump(report, file)
            os.replace(f"{path}.tmp", f"{path}.json")

    def check_all(self) -> None:
        if self.process != os.getpid() or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return
        pending, self.pending, self.is_replaying = self.pending, [], True
        sys.stdout.flush()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            for call in pending:
                try:
                    self.write(call.sighting, call.name, self.check(call))
                except KeyboardInterrupt:
                    return self.skip(call.sighting, "the run was interrupted", call.name)
                except Exception as error:
                    self.skip(call.sighting, str(error), call.name)
        self.is_replaying = False

    def check(self, call: Pending) -> dict[str, Any]:
        from gradcheck_adapter.run.arguments import Arguments

        from .._api import check_call
        from .._engine import Hung
        from .watchdog import guarded

        sighting, path = call.sighting, self.path_of(call.sighting, call.name)
        own = options.of(sighting.op, sighting.source)
        keys = {**self.flags, "wrt": sighting.wrt, **own}
        notes: list[str] = []
        keys.pop("leave_out", None)
        keys.update(kwargs=call.kwargs, framework=sighting.framework, name=call.name)
        originals = {key: original for key, held in call.originals.items() if (original := held()) is not None}
        try:
            with (
                open(f"{path}.crash", "w", encoding="utf-8") as crash_file,
                open(f"{path}.timeout", "w", encoding="utf-8") as hang_file,
                guarded(float(keys["timeout"]), crash_file, hang_file),
            ):
                if sighting.vet:
                    sighting.vet(call.args, call.kwargs)
                if sighting.narrow and not own.keys() & {"wrt", "dy", "dys", "reference", "surrogate"}:
                    with contextlib.suppress(Exception):  # The check will meet it again.
                        narrower, notes = sighting.narrow(
                            Arguments(sighting.function, call.args, call.kwargs), sighting.wrt
                        )
                        keys.update(narrower)
                result = check_call(sighting.function, call.args, keys, originals).result
                kinds = {finding.kind for finding in result.findings}
                if sighting.excuse and kinds == {"wrong_gradient"} and not own.keys() & {"reference", "surrogate"}:
                    sighting.excuse(call.args, call.kwargs)
        except Hung as hung:
            message = f"the op did not return within {keys['timeout']:g} s"
            if not hung.args[0]:
                raise NotReplayable(f"{message} in calls near the program's own; raise --timeout") from None
            return {"verdict": "fail", "findings": [{"kind": "timeout", "message": message}]}
        if sighting.review:
            sighting.review(result.findings)
        if result.findings and result.findings[0].kind == "forward_throws" and not result.findings[0].diagnosis:
            raise NotReplayable(f"it does not run outside the program: {result.findings[0].message}")
        case: dict[str, Any] = result.report["cases"][0]
        return {**case, "notes": [*notes, *case.get("notes", ())]}
