"""The user's own ops."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import sysconfig
from types import ModuleType

from ..errors import CannotStart
from ..framework import Framework
from ..frameworks import PLAIN
from .program import UserOp, namespace_of

STANDARD_FOLDERS = tuple(os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "platstdlib"))


def home_of(value: object) -> ModuleType | None:
    """The module whose code runs when the value is called."""
    while isinstance(value, functools.partial):
        value = value.func
    owner = getattr(value, "__self__", None)
    if inspect.isbuiltin(value) and owner is not None and not getattr(value, "__module__", None):
        value = type(owner)
    return sys.modules.get(getattr(value, "__module__", None) or type(value).__module__)


def is_standard(module: ModuleType | None) -> bool:
    path = getattr(module, "__file__", None)
    if path is None:
        return getattr(module, "__name__", "") in sys.builtin_module_names
    path = os.path.realpath(path)
    return path.startswith(STANDARD_FOLDERS) and not {"site-packages", "dist-packages"} & set(path.split(os.sep))


def is_layer(value: object) -> bool:
    """Wherever its class comes from, it is the file that makes it an op, as a table of embeddings."""
    return any(kind.__name__ in ("Module", "Layer") for kind in type(value).__mro__)


def imported_files() -> list[str]:
    """Those of all modules that are not installed with Python."""
    installed = tuple(
        {*STANDARD_FOLDERS, *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))}
    )
    paths = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [path for path in paths if isinstance(path, str) and not path.startswith(installed)]


def listed_ops(module: ModuleType) -> dict[str, UserOp]:
    """Those of the file's table. A name there is only a key, whatever dots it has."""
    table = vars(module).get("GRADCHECK_OPS", {})
    if not isinstance(table, dict) or not all(isinstance(key, str) and callable(op) for key, op in table.items()):
        raise CannotStart(f"GRADCHECK_OPS in {module.__file__} must be a dict of names and functions")
    return {key: UserOp(op) for key, op in table.items()}


def load(path: str, framework: Framework) -> dict[str, UserOp]:
    """Imports the file with its folder on the path, as when it is run, and returns its public and listed functions."""
    if not os.path.isfile(path):
        raise CannotStart(f"there is no file {path}")
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    sys.argv = [path]
    name = os.path.splitext(os.path.basename(path))[0]
    while name in sys.modules:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, os.path.abspath(path))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    namespace = namespace_of(framework.preamble)
    if framework.setting:
        exec(framework.setting(False), namespace)
    loader.exec_module(module)

    def is_op(key: str, value: object) -> bool:
        if key.startswith("_") or not callable(value) or isinstance(value, type):
            return False
        home = home_of(value)
        # `from torch import relu` does not define an op.
        is_library = getattr(home, "__name__", "").split(".")[0] in (framework.name, PLAIN.name)
        return home is module or not (is_standard(home) or (is_library and getattr(home, key, None) is value))

    ops = {
        key: UserOp(value, home_of(value) is not module and not is_layer(value))
        for key, value in vars(module).items()
        if is_op(key, value)
    }
    return {**ops, **listed_ops(module)}
