"""The suites that the program holds, imported from their text."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import linecache
import re
import sys
from types import ModuleType

from ..errors import describe
from ..run.program import UserOp
from ..run.user_file import listed_ops


class Suites(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """They import each other as neighbours in a folder do, and stay out of the way of the user's modules."""

    def __init__(self, files: dict[str, str]) -> None:
        self.sources = {name.removesuffix(".py"): source for name, source in files.items()}
        self.ops: dict[str, UserOp] = {}
        self.homes: dict[str, str] = {}
        self.problems: list[str] = []
        hidden = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}
        sys.meta_path.insert(0, self)
        for name in self.sources:
            try:
                ops = listed_ops(importlib.import_module(name))
            except Exception as error:
                self.problems.append(f"the suite {name} does not load: {describe(error)}")
            else:
                self.ops.update(ops)
                self.homes.update(dict.fromkeys(ops, name))
        sys.meta_path.remove(self)
        for name in self.sources:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in self.sources else None

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        file = module.__file__ = f"suites/{module.__name__}.py"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), vars(module))

    def definition(self, op: str) -> str:
        """Statements for a script, which add the op to its `ops`."""
        lines = ["import types"]
        for name in dict.fromkeys(self.with_neighbours(self.homes[op])):
            source = self.sources[name]
            text = f"r'''\n{source}'''" if source.isascii() and "'''" not in source else ascii(source)
            lines += [f"suite = sys.modules[{name!a}] = types.ModuleType({name!a})", f"exec({text}, vars(suite))"]
        return "\n".join([*lines, f"ops[{op!a}] = suite.GRADCHECK_OPS[{op!a}]"])

    def with_neighbours(self, name: str) -> list[str]:
        imported = re.findall(r"^(?:import|from) (\w+)", self.sources[name], re.MULTILINE)
        return [*(each for other in imported if other in self.sources for each in self.with_neighbours(other)), name]
