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
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

MOST_CASES = 8  # For each op.
MOST_ELEMENTS = 1 << 24  # In one case.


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
    place: tuple[str, int] = field(init=False)

    def __post_init__(self) -> None:
        code = getattr(self.source, "__code__", None)
        path = os.path.relpath(code.co_filename) if code else ""
        self.place = (code.co_filename if path.startswith("..") else path, code.co_firstlineno) if code else ("", 0)


class Recorder:
    def __init__(self, folder: str, settings: str) -> None:
        self.folder = folder
        self.settings = json.loads(settings)
        self.lock = threading.Lock()
        self.names: dict[tuple[str, tuple[str, int]], set[str]] = {}
        self.pending: list[tuple[str, Sighting, tuple[Any, ...], dict[str, Any]]] = []
        self.process = 0
        self.is_replaying = False

    def name_of(self, sighting: Sighting, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, int]:
        """A name that is the same in every run, and the number of elements."""
        from .._arguments import Arguments, dtype_of, is_json, is_tensor

        parts, elements = [], 0
        for name, leaf in Arguments(sighting.function, args, kwargs).leaves.items():
            if is_tensor(leaf):
                elements += math.prod(leaf.shape)
                is_fixed = "float" in dtype_of(leaf) and not getattr(leaf, "requires_grad", True)
                parts.append(f"{name}={dtype_of(leaf)}{list(leaf.shape)}{':fixed' if is_fixed else ''}")
            else:
                parts.append(f"{name}={repr(leaf) if is_json(leaf) else type(leaf).__name__}")
        return f"{sighting.op}({','.join(parts).replace(' ', '')})", elements

    def is_on(self) -> bool:
        state = sys.modules.get("gradcheck._state")
        return not self.is_replaying and not (state and state.is_checking())

    def record(
        self, sighting: Sighting, args: tuple[Any, ...], kwargs: dict[str, Any], copy: Callable[[Any], Any]
    ) -> None:
        from .._arguments import Arguments, is_tensor

        name, elements = self.name_of(sighting, args, kwargs)
        with self.lock:
            known = self.names.setdefault((sighting.op, sighting.place), set())
            if name in known or len(known) > MOST_CASES:
                return
            known.add(name)
            if len(known) > MOST_CASES:
                return self.skip(sighting, f"only its first {MOST_CASES} kinds of call are checked")
        if elements > MOST_ELEMENTS:
            return self.skip(sighting, f"its inputs have over {MOST_ELEMENTS} elements", name)
        arguments = Arguments(sighting.function, args, kwargs)
        copies = {key: copy(leaf) for key, leaf in arguments.leaves.items() if is_tensor(leaf)}
        self.check_at_exit()
        self.pending.append((name, sighting, *arguments.rebuilt(copies)))
        self.skip(sighting, "the process ended before it could be checked", name)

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

    def write(self, sighting: Sighting, name: str, case: dict[str, Any]) -> None:
        framework = sys.modules[sighting.framework]
        report = {
            "schema": 1,
            "target": {"name": sighting.framework, "version": str(framework.__version__)},
            "summary": {},
            "cases": [{**case, "name": name, "op": sighting.op, "file": sighting.place[0], "line": sighting.place[1]}],
        }
        path = os.path.join(
            self.folder, f"{hashlib.sha256(ascii((name, sighting.place)).encode()).hexdigest()[:24]}-{os.getpid()}"
        )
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
            for name, sighting, args, kwargs in pending:
                crash = {"kind": "crash", "message": "the process died while this was being checked"}
                self.write(sighting, name, {"verdict": "fail", "findings": [crash]})
                try:
                    self.write(sighting, name, self.check(name, sighting, args, kwargs))
                except KeyboardInterrupt:
                    return self.skip(sighting, "the run was interrupted", name)
                except Exception as error:
                    self.skip(sighting, str(error), name)
        self.is_replaying = False

    def check(self, name: str, sighting: Sighting, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        from .._api import check
        from .._counterpart import named_in

        if sighting.vet:
            sighting.vet(args, kwargs)
        options = {**self.settings["flags"], **self.settings["options"].get(sighting.op, {})}
        options.update(named_in(options, sighting.source))
        result = check(sighting.function, *args, kwargs=kwargs, framework=sighting.framework, name=name, **options)
        if result.findings and result.findings[0].kind == "forward_throws" and not result.findings[0].diagnosis:
            raise NotReplayable(f"it does not run outside the program: {result.findings[0].message}")
        case: dict[str, Any] = result.report["cases"][0]
        return case
