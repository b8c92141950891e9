import time

import torch
from torch.autograd import Function


class Adjoint(Function):
    """It is given a module, and that module's parameters as well."""

    factor = 1

    @classmethod
    def forward(cls, ctx, layer, x, *weights):
        ctx.layer, ctx.x = layer, x.detach()
        return layer(x)

    @classmethod
    def backward(cls, ctx, dy):
        with torch.enable_grad():
            x = ctx.x.requires_grad_()
            weights = [weight.detach().requires_grad_() for weight in ctx.layer.parameters()]
            dx, dw, db = torch.autograd.grad(torch.nn.functional.linear(x, *weights), [x, *weights], dy)
        return None, dx, dw, cls.factor * db


class DoubledAdjoint(Adjoint):
    factor = 2


class Rough(Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, dy: 2.0002 * dy)


class Scored(Function):
    forward = staticmethod(lambda ctx, x: (2 * x, x.square().sum()))
    backward = staticmethod(lambda ctx, dy, _: 2 * dy)


class Floor(Function):
    forward = staticmethod(lambda ctx, x: x.floor())
    backward = staticmethod(lambda ctx, dy: dy / 2)


class Ceiling(Function):
    forward = staticmethod(lambda ctx, x: x.ceil())
    backward = staticmethod(lambda ctx, dy: dy)


class Stitch(Function):
    forward = staticmethod(lambda ctx, x, value: value)
    backward = staticmethod(lambda ctx, dy: (dy, None))


class Hopeless(Ceiling):
    pass


class Hanging(Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, dy: time.sleep(1000))


def ramp(x):
    return x / 2


x = torch.tensor([0.3, -1.2, 0.8], dtype=torch.float64, requires_grad=True)
Hanging.apply(x)
Stitch.apply(x, x.detach() + 1)
print([node.kind() for node in torch.jit.trace(lambda x: Rough.apply(x), x, check_trace=False).graph.nodes()])
layer = torch.nn.Linear(3, 2)
for kind in (Adjoint, DoubledAdjoint):
    kind.apply(layer, torch.randn(4, 3), *layer.parameters()).sum().backward()
torch.optim.SGD(layer.parameters(), 0.1).step()
for kind in (Scored, Floor, Ceiling, Hopeless):
    kind.apply(x)
