"""What an options file says of each op, for `watch` and the drop-ins."""

from __future__ import annotations

import contextlib
import hashlib
import os
import runpy
import sys
import threading
from collections.abc import Iterator
from typing import Any

EVERY_OP = "*"
COUNTERPARTS = ("reference", "surrogate")
# What is said of an op in these also holds for a function that uses it. The other keys name its tensors.
INHERITED = ("tolerance", "accuracy", "skip", "seed", "mode", "timeout", "max_elements", "leave_out")


class Options:
    def __init__(self) -> None:
        self.by_op: dict[str, dict[str, Any]] = {}
        self.home = ""  # The folder of the file.
        self.folder = ""  # That of the reports, where each op that was met leaves its name.
        self.marked: set[str] = set()
        self.files: dict[str, dict[str, Any]] = {}
        self.here = threading.local()

    def meet(self, op: str) -> None:
        getattr(self.here, "met", []).append(op)
        if self.by_op and op not in self.marked:
            self.marked.add(op)
            path = os.path.join(self.folder, hashlib.sha256(ascii(op).encode()).hexdigest()[:24])
            with contextlib.suppress(FileNotFoundError), open(f"{path}.op", "w", encoding="utf-8") as file:
                file.write(op)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[str]]:
        """The ops that this thread meets meanwhile."""
        self.here.met = []
        try:
            yield self.here.met
        finally:
            vars(self.here).pop("met", None)

    def leaves_out(self, op: str) -> bool:
        return bool({**self.by_op.get(EVERY_OP, {}), **self.by_op.get(op, {})}.get("leave_out"))

    def of(self, op: str, source: Any) -> dict[str, Any]:
        """`source` is a function of the op's own file."""
        self.meet(op)
        keys = {**self.by_op.get(EVERY_OP, {}), **self.by_op.get(op, {})}
        return {key: self.function(value, source) if key in COUNTERPARTS else value for key, value in keys.items()}

    def inherited(self, ops: list[str]) -> dict[str, Any]:
        return {
            key: value for op in sorted(set(ops)) for key, value in self.by_op.get(op, {}).items() if key in INHERITED
        }

    def function(self, name: str, source: Any) -> Any:
        """`FILE.py:NAME`, or a public function of the op's file or of the program's. Other names are the engine's."""
        path, _, member = name.rpartition(":")
        if path:
            path = os.path.join(self.home, path)
            if path not in self.files:
                self.files[path] = runpy.run_path(path)
            if not callable(self.files[path].get(member)):
                raise ValueError(f"{path} has no function {member!r}")
            return self.files[path][member]
        from gradcheck_adapter.run.user_file import imported_files

        files = set(imported_files())
        modules = [vars(module) for module in list(sys.modules.values()) if isinstance(module, type(sys))]
        users = [
            module for module in modules if module.get("__name__") == "__main__" or module.get("__file__") in files
        ]
        for module in [getattr(source, "__globals__", {}), *users]:
            found, home = module.get(name), str(module.get("__name__"))
            is_own = getattr(found, "__module__", None) == home and not home.startswith(
                ("gradcheck.", "gradcheck_adapter.")
            )
            if callable(found) and is_own and not name.startswith("_"):
                return found
        return name


options = Options()
