"""A transformer for the benchmark and the tests of training steps, and its layout on a mesh of ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, head: int) -> None:
        super().__init__()
        self.head, self.norm1, self.norm2 = head, nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Any) -> Any:
        h = self.norm1(x)
        q, k, v = (f(h).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in (self.query, self.key, self.value))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, words: int, width: int, head: int, depth: int, length: int) -> None:
        super().__init__()
        self.embed, self.position = nn.Embedding(words, width), nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width, head) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

    def forward(self, tokens: Any) -> Any:
        logits = self.head(self.norm(self.blocks(self.embed(tokens[:, :-1]) + self.position)))
        return F.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


def step_of(model: Any, rows: int, seed: int = 0) -> Callable[[], Any]:
    shape = rows, len(model.position) + 1
    tokens = torch.randint(model.embed.num_embeddings, shape, generator=torch.Generator().manual_seed(seed))

    def step() -> Any:
        loss = model(tokens)
        loss.backward()
        return loss

    return step


def spread(model: Any, mesh: Any, **options: Any) -> Any:
    """FSDP2 over tensor parallelism, on a mesh with the axes `data` and `tensor`."""
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    for block in model.blocks:
        plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        parallelize_module(block, mesh["tensor"], {**plan, "out": RowwiseParallel(), "down": RowwiseParallel()})
        fully_shard(block, mesh=mesh["data"], **options)
    return fully_shard(model, mesh=mesh["data"], **options)
