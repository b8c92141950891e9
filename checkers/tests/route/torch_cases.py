"""Cases for `gradcheck.check`, model-written and model-labelled by their names. Each returns (fn, args, options)."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


def normal(*shape, dtype=F32):
    return torch.randn(shape).to(dtype).requires_grad_()


class Spoil(torch.autograd.Function):
    """The identity, whose gradient is spoiled in any dtype but float64."""

    @staticmethod
    def forward(ctx, x, spoil):
        ctx.spoil = spoil
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy if dy.dtype == torch.float64 else ctx.spoil(dy.clone()), None


def twins(name, spoil):
    """Makes a right case and a wrong one of a function, whose first argument gets the fault."""

    def register(build):
        def case(is_wrong):
            torch.manual_seed(0)
            fn, *args = build()
            return lambda x, *rest: fn(Spoil.apply(x, spoil) if is_wrong else x, *rest), args, {}

        globals().update({f"right_{name}": lambda: case(False), f"wrong_{name}": lambda: case(True)})
        return build

    return register


def times(factor):
    return lambda dx: dx * factor


def without_last_row(dx):
    dx[-1] = 0
    return dx


@twins("mean_square_bf16", torch.zeros_like)
def mean_square():
    return lambda x: 1e-4 * (x * x).mean(), normal(64, 32, dtype=BF16)


@twins("large_mean_f16", times(1.25))
def large_mean():
    return lambda x: x.tanh().mean(), normal(500, 400, dtype=F16)


@twins("small_term_beside_a_large_one", times(2))
def small_term():
    return lambda z, x: x.square().mean() + 1e-4 * z.exp().mean(), normal(16, 8, dtype=BF16), normal(9, 9, dtype=BF16)


@twins("cross_entropy_bf16", without_last_row)
def cross_entropy():
    labels = torch.randint(300, (33,))
    return lambda x: F.cross_entropy(x, labels, label_smoothing=0.1), normal(33, 300, dtype=BF16)


@twins("cube", times(1.001))
def cube():
    return lambda x: x**3, normal(40)


@twins("decoder_block_bf16", without_last_row)
def decoder_block():
    qkv, gate, up, down = (nn.Linear(*s, bias=False).to(BF16) for s in [(32, 96), (32, 64), (32, 64), (64, 32)])

    def norm(x):
        return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    def block(x):
        angles = torch.arange(x.shape[1])[:, None] * 1e4 ** -torch.linspace(0, 1, 32)
        q, k, v = qkv(norm(x)).chunk(3, -1)
        q, k = (t * angles.cos().to(t.dtype) + t.roll(1, -1) * angles.sin().to(t.dtype) for t in (q, k))
        scores = (q @ k.mT / 6).masked_fill(torch.ones(12, 12).triu(1).bool(), -torch.inf)
        x = x + scores.softmax(-1, dtype=F32).to(x.dtype) @ v
        return x + down(F.silu(gate(norm(x))) * up(norm(x)))

    return block, normal(3, 12, 32, dtype=BF16)


@twins("pooled_convnet_bf16", times(1.25))
def pooled_convnet():
    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    net = nn.Sequential(*stem, nn.Conv2d(8, 8, 3), nn.ReLU6(), nn.Dropout(0.2), nn.Flatten(), nn.Linear(128, 5))
    net.to(BF16)
    return lambda x: F.cross_entropy(net(x), torch.arange(4)), normal(4, 3, 14, 14, dtype=BF16)


@twins("router_bf16", times(0.75))
def router():
    gate, experts = nn.Linear(16, 6).to(BF16), normal(6, 16, 16, dtype=BF16)

    def route(x):
        weights, chosen = gate(x).float().softmax(-1).topk(2)
        mixed = torch.zeros(len(x), 16, dtype=F32)
        for k in range(2):
            mixed += weights[:, k, None] * torch.einsum("tij,tj->ti", experts[chosen[:, k]], x)
        return mixed.to(x.dtype)

    return route, normal(200, 16, dtype=BF16)


@twins("checkpointed_autocast", times(1.25))
def checkpointed_autocast():
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 16))

    def loss(x):
        with torch.autocast("cpu", BF16):
            return F.l1_loss(checkpoint(net, x + torch.randn_like(x), use_reentrant=False), x)

    return loss, normal(24, 16)


@twins("head_on_a_frozen_bf16_backbone", times(1.001))
def frozen_backbone():
    backbone = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 16)).to(BF16).requires_grad_(False)
    features = backbone(torch.randn(20, 8).to(BF16))
    return lambda w: (features.exp().float() @ w).logsumexp(-1).mean(), normal(16, 4)


@twins("recurrence_bf16", times(1.25))
def recurrence():
    cell = nn.GRU(8, 16, batch_first=True).to(BF16)
    return lambda x: cell(x)[0], normal(4, 30, 8, dtype=BF16)


@twins("sort_with_ties", times(1.01))
def sort_with_ties():
    x = 1 + 0.2 * torch.rand(20_000)
    x[:300] = x[300:600]
    return lambda x: x.sort().values, x.requires_grad_()


CAUSAL = torch.ones(6, 6).triu(1).bool()


@twins("filled_logits", times(1.01))
def filled_logits():
    return lambda x: x.sin().masked_fill(CAUSAL, -1e9), normal(6, 6)


@twins("added_mask_bf16", times(1.3))
def added_mask_bf16():
    return lambda x: x.sin() + (CAUSAL * -1e9).to(x.dtype), normal(6, 6, dtype=BF16)


def right_huge_saturated_softmax():
    torch.manual_seed(0)
    return lambda x: 1e9 * x.softmax(-1), ((torch.randn(3, 4) + torch.tensor([25, 0, 0, 0])).requires_grad_(),), {}


def wrong_zero_gradient_beside_fills():
    torch.manual_seed(0)
    return lambda x: (x.detach() + 0 * x).masked_fill(CAUSAL, -1e30), (normal(6, 6, dtype=torch.float64),), {}


def wrong_second_order_beside_fills():
    torch.manual_seed(0)
    x = normal(6, 6, dtype=torch.float64)
    return lambda x: (x.detach().exp() * (1 + x - x.detach())).masked_fill(CAUSAL, -1e30), (x,), {"order": 2}


def right_float32_inside_float64():
    torch.manual_seed(0)
    return lambda x: x.float().softmax(-1).log1p().to(x.dtype), (normal(50, 40, dtype=torch.float64),), {}


def right_norm_of_one_entry():
    torch.manual_seed(0)
    return nn.LayerNorm(1, 1e-8).double(), (normal(7, 1, dtype=torch.float64),), {}


def wrong_sum_of_repeats_in_bf16():
    """torch's backward pass adds 1,024 equal terms in bfloat16, and stalls at 256."""
    ids = torch.arange(4).repeat(1024)
    return lambda rows: rows[ids].mean(), (torch.ones(4, 8, dtype=BF16),), {}


def wrong_guard_that_is_zero_in_f16():
    return F.normalize, (torch.zeros(2, 8, dtype=F16),), {}
