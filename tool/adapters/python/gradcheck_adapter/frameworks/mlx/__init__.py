"""MLX."""

from __future__ import annotations

from gradcheck_adapter.framework import Native
from gradcheck_adapter.outline import Outline


class Mlx(Outline):
    name = "mlx"
    packages = ("mlx",)
    core, oldest = "mlx.core", "0.30"
    pip_package = "'mlx[cpu]'"
    namespaces = "mlx.core mlx.core.fast mlx.core.fft mlx.core.linalg mlx.nn mlx.nn.losses"

    def is_dense(self, tensor: Native) -> bool:
        return True


OUTLINE = Mlx()
