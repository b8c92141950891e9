"""A custom Function as the linear map that its backward pass claims at the checked point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from gradcheck_adapter.errors import let_through
from gradcheck_adapter.framework import Native
from gradcheck_adapter.places.linear import tabulated

from .calls import Call, copy_of, is_float, quietly

Map = Callable[[Native], Native]  # Of flat vectors.


class Linear(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Native, ahead: Map, back: Map) -> Native:
        ctx.maps = ahead, back
        return ahead(x)

    @staticmethod
    def backward(ctx: Any, dy: Native) -> Any:
        return Linear.apply(dy, *reversed(ctx.maps)), None, None

    @staticmethod
    def jvp(ctx: Any, dx: Native, *_: Any) -> Native:
        return ctx.maps[0](dx)


def flat(tensors: list[Native]) -> Native:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def split(vector: Native, like: list[Native]) -> list[Native]:
    parts = vector.split([tensor.numel() for tensor in like])
    return [part.reshape(tensor.shape).to(tensor.dtype) for part, tensor in zip(parts, like)]


def gradient_of(ys: list[Native], xs: list[Native], dy: Native, is_recorded: bool = False) -> Native:
    pairs = [(y, part.clone()) for y, part in zip(ys, split(dy, ys)) if y.requires_grad]
    found = torch.autograd.grad(
        [y for y, _ in pairs], xs, [dy for _, dy in pairs], True, is_recorded, allow_unused=True
    )
    return flat([torch.zeros_like(x) if g is None else g.to_dense() for g, x in zip(found, xs)])


class LinearMap:
    def __init__(self, name: str, call: Call) -> None:
        self.name = name
        self.moving = [k for k, x in enumerate(call.args) if is_float(x) and x.requires_grad]
        self.call = call._replace(args=tuple(copy_of(x) if is_float(x) else x for x in call.args))
        self.random_state = torch.get_rng_state()
        self.maps: tuple[Map, Map] | None = None

    def note_result(self, result: Any) -> None:
        self.is_tuple, self.random_state_after = isinstance(result, tuple), torch.get_rng_state()
        parts = result if self.is_tuple else (result,)
        self.followed = [k for k, y in enumerate(parts) if is_float(y) and y.requires_grad]
        self.outputs = [copy_of(y) if isinstance(y, torch.Tensor) else y for y in parts]

    def prepare(self) -> tuple[Map, Map]:
        xs = [self.call.args[k].clone().requires_grad_() for k in self.moving]
        args = [x.clone() if is_float(x) else x for x in self.call.args]
        for k, x in zip(self.moving, xs):
            args[k] = x.clone()
        torch.set_rng_state(self.random_state)
        result = self.call._replace(args=tuple(args)).run()
        ys = [(result if self.is_tuple else (result,))[k] for k in self.followed]
        y, x = flat(ys).detach(), flat(xs).detach()
        try:
            dy = torch.zeros_like(y, requires_grad=True)
            gradient = gradient_of(ys, xs, dy, True)
            v = torch.zeros_like(gradient, requires_grad=True)
            pushed = gradient_of([gradient], [dy], v, True)
            maps = (lambda v: gradient_of([gradient], [dy], v)), (lambda dy: gradient_of([pushed], [v], dy))
            # A small dy, which a rule that clips leaves alone.
            probe = torch.linspace(-1, 2, y.numel(), device=y.device).to(y.dtype) / 1024
            claimed = gradient_of(ys, xs, probe)
            if (maps[1](probe) - claimed).norm() <= 64 * torch.finfo(y.dtype).eps * claimed.norm():
                return maps
        except (RuntimeError, TypeError) as error:
            let_through(error)  # Such as a rule in NumPy, or `once_differentiable`.

        def back(dy: Any) -> Any:
            return gradient_of(ys, xs, torch.as_tensor(dy).to(y)).double().numpy(force=True)

        table = tabulated(self.name, back, y.numel(), torch.finfo(y.dtype).eps)
        rows, columns, values = (torch.as_tensor(part, device=y.device) for part in table)
        return (
            lambda v: v.new_zeros(y.shape).index_add(0, rows, values.to(v.dtype) * v[columns]),
            lambda dy: dy.new_zeros(x.shape).index_add(0, columns, values.to(dy.dtype) * dy[rows]),
        )

    def apply(self, call: Call) -> Any:
        with quietly():
            xs, point = ([args[k] for k in self.moving] for args in (call.args, self.call.args))
            if not self.followed or [(x.shape, x.dtype) for x in xs] != [(x.shape, x.dtype) for x in point]:
                return call.run()
            if self.maps is None:
                # The graph is kept, so it must not depend on hooks that last for one run.
                with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda x: x):
                    self.maps = self.prepare()
            torch.set_rng_state(self.random_state_after)
            parts = [y.clone() if isinstance(y, torch.Tensor) else y for y in self.outputs]
            moves = split(Linear.apply(flat(xs) - flat(point), *self.maps), [parts[k] for k in self.followed])
            for k, move in zip(self.followed, moves):
                parts[k] = parts[k] + move
            return tuple(parts) if self.is_tuple else parts[0]
