"""`gradcheck watch` puts a copy of this first on PYTHONPATH."""

import importlib
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
importlib.import_module("gradcheck._watch").start(
    os.environ["GRADCHECK_WATCH_FOLDER"], os.environ["GRADCHECK_WATCH_SETTINGS"]
)

# The installation's own sitecustomize, which this one hides, must still run.
_self, _path = sys.modules.pop("sitecustomize"), list(sys.path)
sys.path[:] = [entry for entry in _path if os.path.abspath(entry) != _here]
try:
    importlib.import_module("sitecustomize")
except ModuleNotFoundError:
    sys.modules["sitecustomize"] = _self
finally:
    sys.path[:0] = [entry for entry in _path if os.path.abspath(entry) == _here]
