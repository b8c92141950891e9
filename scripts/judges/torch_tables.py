"""PyTorch's own tables of test samples, read from the installed package."""

from __future__ import annotations

import sys
from typing import Any
from unittest import TestCase, mock

import torch

# torch.testing._internal imports this, but the tables need nothing of it.
sys.modules.setdefault("expecttest", mock.Mock(TestCase=TestCase))


def op_table() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        op.full_name: op
        for op in op_db
        if op.supports_autograd and torch.float64 in op.supported_backward_dtypes("cpu")
    }


def module_table() -> list[Any]:
    from torch.testing._internal.common_modules import module_db

    return [entry for entry in module_db if torch.float64 in entry.dtypes]


class Skewed(torch.autograd.Function):  # type: ignore[misc]
    """The identity, with a gradient that is off by a factor."""

    @staticmethod
    def forward(ctx: Any, x: Any, factor: float) -> Any:
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        return dy * ctx.factor, None
