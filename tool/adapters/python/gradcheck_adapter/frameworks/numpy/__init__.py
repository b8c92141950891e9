"""NumPy: the user writes both the forward and the backward pass."""

from __future__ import annotations

from gradcheck_adapter.outline import Outline


class NumPy(Outline):
    name = pip_package = "numpy"
    packages = ("numpy",)
    has_autodiff = has_modules = False


OUTLINE = NumPy()
