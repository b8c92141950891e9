"""Given to `python -c`: imports the adapter from the bundle of sources on descriptor 4."""

import importlib
import importlib.abc
import importlib.machinery
import json
import linecache
import os
import sys
from types import ModuleType


class BundleFolder(importlib.abc.PathEntryFinder):
    """Lets pkgutil list a package's packages."""

    def __init__(self, sources: "dict[str, str]", folder: str) -> None:
        self.sources, self.folder = sources, folder

    def find_spec(self, name: str, target: object = None) -> None:
        return None

    def iter_modules(self, prefix: str) -> "list[tuple[str, bool]]":
        folders = [os.path.dirname(path) for path in self.sources if path.endswith("/__init__.py")]
        return [(prefix + os.path.basename(path), True) for path in folders if os.path.dirname(path) == self.folder]


class BundleImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        stem = name.replace(".", "/")
        for origin in (f"{stem}/__init__.py", f"{stem}.py"):
            if origin in self.sources:
                spec = importlib.machinery.ModuleSpec(name, self, origin=origin)
                if origin.endswith("__init__.py"):
                    spec.submodule_search_locations = [f"<bundle>/{stem}"]
                    sys.path_importer_cache[f"<bundle>/{stem}"] = BundleFolder(self.sources, stem)
                return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None and module.__spec__.origin is not None
        origin = module.__spec__.origin
        source = self.sources[origin]
        linecache.cache[origin] = (len(source), None, source.splitlines(keepends=True), origin)
        exec(compile(source, origin, "exec"), module.__dict__)


if __name__ == "__main__":
    # The working folder must not shadow a framework, as it would not for a script run from elsewhere.
    sys.path[:] = [entry for entry in sys.path if entry]
    with os.fdopen(4, encoding="utf-8") as bundle:
        sys.meta_path.insert(0, BundleImporter(json.load(bundle)))
    importlib.import_module("gradcheck_adapter.launch").main(*sys.argv[1:])
