"""PyTorch's transformations."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.framework import Function, Native


def jvp(f: Function, xs: list[Native], tangents: list[Native]) -> list[Native]:
    from torch.autograd import forward_ad

    def with_tangent(x: Native, tangent: Native) -> Native:
        if not isinstance(x, torch.nn.Parameter):
            return forward_ad.make_dual(x, tangent)
        with torch.no_grad():  # Its module holds this very tensor.
            return x.copy_(forward_ad.make_dual(x.detach().clone(), tangent))

    with forward_ad.dual_level():
        outputs = f(*map(with_tangent, xs, tangents))
        return [forward_ad.unpack_dual(y).tangent if isinstance(y, torch.Tensor) else None for y in outputs]


def pure_vjp(f: Function, xs: list[Native], dys: list[Native], again: bool, earlier: Any) -> Any:
    def used(*args: Native) -> tuple[list[Native], list[Native]]:
        outputs = f(*args)
        return [y for y, dy in zip(outputs, dys) if dy is not None], list(outputs)

    _, pullback, outputs = torch.func.vjp(used, *xs, has_aux=True)
    return outputs, pullback([dy for dy in dys if dy is not None])


def batched_vjp(f: Function, xs: list[Native], dys: list[Native], again: bool, earlier: Any) -> Any:
    outputs = f(*[x.requires_grad_() for x in xs])
    pairs = [(y, dy) for y, dy in zip(outputs, dys) if dy is not None and y.requires_grad]
    if not pairs:
        return outputs, [None] * len(xs)
    ys, upstream = zip(*pairs)
    return outputs, torch.autograd.grad(ys, xs, upstream, allow_unused=True, is_grads_batched=True)


def vmap(f: Function, axes: list[int]) -> Any:
    return torch.vmap(f, tuple(axes))


def stack(tensors: list[Native], axis: int) -> Native:
    return torch.stack([t.detach() for t in tensors], axis)


def member(batch: Native, axis: int, k: int) -> Native:
    return batch.to_dense().select(axis, k)


def track(x: Native) -> Native:
    return x.requires_grad_()


def compiled(f: Function) -> Function:
    import os

    import torch._dynamo

    inner = torch.compile(f, backend=os.environ.get("GRADCHECK_TORCH_BACKEND") or "inductor", dynamic=False)

    def call(*args: Any) -> Any:
        # Past these limits, torch would run the function eagerly, and say nothing.
        limits = {key: 1 << 20 for key in dir(torch._dynamo.config) if key.endswith(("recompile_limit", "size_limit"))}
        with torch._dynamo.config.patch(limits):
            return inner(*args)

    return call


def autocast(f: Function) -> Function:
    def call(t: dict[str, Native]) -> Any:
        with torch.autocast(next(iter(t.values())).device.type, torch.bfloat16):
            return f(t)

    return call


TOOLS: dict[str, Function] = {
    "jvp": jvp,
    "pure_vjp": pure_vjp,
    "batched_vjp": batched_vjp,
    "vmap": vmap,
    "stack": stack,
    "member": member,
    "track": track,
    "compile": compiled,
    "autocast": autocast,
}
