"""Ops that free the storage of their inputs or outputs, as reversible layers do."""

from __future__ import annotations

import torch

from gradcheck_adapter.errors import let_through
from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.run.passes import Tensors


def is_freed(tensor: Native) -> bool:
    return bool(tensor.layout == torch.strided and tensor.numel() and not tensor.untyped_storage().nbytes())


def frees_storage(f: Function, inputs: Tensors, parameters: set[str]) -> bool:
    """Tries both passes on tensors whose storage can be freed, unlike that of the usual copies."""
    watched: list[Native] = []
    try:
        own = {
            name: x.requires_grad_(x.is_floating_point() or x.is_complex()).clone()
            for name, x in inputs.items()
            if name not in parameters
        }
        watched += own.values()
        outputs = [y for y in f({**inputs, **own}) if getattr(y, "requires_grad", False)]
        if not any(map(is_freed, watched)):
            dys = [torch.ones_like(y) for y in outputs]
            watched += [*outputs, *dys]
            torch.autograd.backward(outputs, dys)
    except Exception as error:
        let_through(error)  # The caller reports the error that led here.
    return any(map(is_freed, watched))
