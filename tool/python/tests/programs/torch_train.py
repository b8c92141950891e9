import torch


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x, gain)
        return gain * x * x.sigmoid()

    @staticmethod
    def backward(ctx, dy):
        x, gain = ctx.saved_tensors
        s = x.sigmoid()
        return dy * gain * (s + x * s * (1 - s)), (dy * x * s).mean(0)


class RoundSTE(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, dy):
        return dy


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return dy.mul_(2)


class Synced(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        dy = dy.clone()
        torch.distributed.all_reduce(dy)
        return dy


@torch.library.custom_op("train::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_autograd(
    lambda ctx, dy: 3 * ctx.saved_tensors[0] ** 2 * dy,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

torch.manual_seed(0)
layer, gain = torch.nn.Linear(3, 4), torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([*layer.parameters(), gain], lr=0.01)
Synced.apply(gain)
for batch in (8, 8, 8, 5):
    hidden = Swish.apply(torch.nn.functional.dropout(layer(torch.randn(batch, 3))), gain)
    loss = (Doubled.apply(cube(hidden)) * 0.5 + RoundSTE.apply(gain * 3.3)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
