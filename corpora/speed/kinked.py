"""Right float32 functions with very many kinks or sharp peaks. Each returns (fn, args, options)."""

from typing import Any

import torch
import torch.nn.functional as F

Case = tuple[Any, tuple[torch.Tensor, ...], dict[str, Any]]
GENERATOR = torch.Generator().manual_seed(0)


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=GENERATOR).requires_grad_()


def right_relu_scores() -> Case:
    return lambda x, y: (x @ y.T).relu().mean(), (normal(1024, 512), normal(1024, 512)), {}


def right_l1_loss() -> Case:
    return F.l1_loss, (normal(1024, 512), normal(1024, 512)), {}


def right_sort() -> Case:
    return lambda x: x.sort().values, (normal(100_000),), {}


def right_peaked_attention() -> Case:
    layer = torch.nn.MultiheadAttention(128, 4, batch_first=True)
    x = (16 * torch.rand(4, 64, 128, generator=GENERATOR) - 8).requires_grad_()
    return lambda x: layer(x, x, x)[0], (x,), {}


def right_peaked_scores() -> Case:
    q, k, v = ((16 * torch.rand(2, 4, 128, 64, generator=GENERATOR) - 8).requires_grad_() for _ in "qkv")
    return F.scaled_dot_product_attention, (q, k, v), {}
