"""Fused kernels for `--target torch:layers.py`, model-written. Their cases and labels are in layers.jsonl.

Each computes in float32, rounds to the input's dtype where a GPU kernel would store a value, and refuses float64.
`variant` selects how it rounds, or a fault; the plain versions ignore it.
"""

import math

import torch
import torch.nn.functional as F


def _fused(forward, backward, inputs, variant):
    """forward(keep, *inputs) gives (output, saved), and backward(keep, dy, *saved) the gradients."""
    dtype = inputs[0].dtype
    if dtype == torch.float64:
        raise TypeError("this kernel has no float64")

    def keep(t, only_in=None):
        return t.to(dtype).float() if only_in is None or variant in only_in.split() else t

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            y, ctx.saved = forward(keep, *(t.float().contiguous() for t in tensors))
            return y.to(dtype)

        @staticmethod
        def backward(ctx, dy):
            return tuple(g.to(dtype) for g in backward(keep, dy.float().contiguous(), *ctx.saved))

    return Kernel.apply(*inputs)


def _running_sum(keep, terms):
    total = torch.zeros_like(terms[0])
    for term in terms:
        total = keep(total + term)
    return total


def norm_plain(x, gain, bias, variant):
    return F.layer_norm(x, gain.shape, gain, bias)


def norm_upcasting(x, gain, bias, variant):
    h = x.float() - x.float().mean(-1, keepdim=True)
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * gain + bias


def norm(x, gain, bias, variant):
    def forward(keep, x, gain, bias):
        h = x - keep(x.mean(-1, keepdim=True), "stored_moments")
        count = x.shape[-1] - (variant == "unbiased")
        r = keep(torch.rsqrt(h.square().sum(-1, keepdim=True) / count + 1e-5), "stored_moments")
        unit = keep(h * r, "stored_unit")
        return keep(unit * gain, "stored_unit") + bias, (unit, r, gain)

    def backward(keep, dy, unit, r, gain):
        g = keep(dy * gain, "stored_unit")
        shift = 0 if variant == "no_shift" else g.mean(-1, keepdim=True)
        dx = r * (g - shift - unit * (g * unit).mean(-1, keepdim=True))
        if variant == "last_row_scaled":
            dx[-1] *= 1.03
        if variant == "narrow_dbias":
            return dx, (dy * unit).sum(0), _running_sum(keep, dy)
        return dx, (dy * unit).sum(0), sum(keep(block.sum(0), "stored_unit") for block in dy.split(16))

    return _fused(forward, backward, (x, gain, bias), variant)


def gelu_plain(x, bias, variant):
    return (x + bias) * torch.special.erfc(-(x + bias) / math.sqrt(2)) / 2


def gelu(x, bias, variant):
    def forward(keep, x, bias):
        h = keep(x + bias, "stored_steps")
        gate = (1 + keep(torch.erf(h / math.sqrt(2)), "stored_steps")) / 2
        return h * gate, (h, gate)

    def backward(keep, dy, h, gate):
        if variant == "tanh_slope":
            gate = (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))) / 2
        dx = keep(dy * (gate + h * torch.exp(-h * h / 2) / math.sqrt(2 * math.pi)), "stored_steps")
        if variant == "flat_tail":
            dx.view(-1)[dx.numel() // 256 * 256 :] = 0
        return dx, dx.sum(0)

    return _fused(forward, backward, (x, bias), variant)


def logistic_plain(x, variant):
    return 1 / (1 + torch.exp(-x))


def logistic(x, variant):
    def forward(keep, x):
        return torch.sigmoid(x), (keep(torch.sigmoid(x)),)

    return _fused(forward, lambda keep, dy, y: [dy * y * (1 - y)], (x,), variant)


def log_weights_plain(x, variant):
    return x.softmax(-1).log()


def log_weights(x, variant):
    def forward(keep, x):
        e = (x - x.amax(-1, keepdim=True)).exp()
        total = _running_sum(keep, e.T)[:, None] if variant == "narrow_total" else e.sum(-1, keepdim=True)
        y = x - x.amax(-1, keepdim=True) - total.log()
        return y, (keep(y, "from_output"),)

    def backward(keep, dy, y):
        summed = dy[:, : dy.shape[1] // 64 * 64] if variant == "whole_tiles" else dy
        return [dy - y.exp() * summed.sum(-1, keepdim=True)]

    return _fused(forward, backward, (x,), variant)


def dense_plain(x, w, variant):
    return torch.relu(x @ w)


def dense(x, w, variant):
    def product(keep, a, b):
        return sum(keep(p @ q, "split_k") for p, q in zip(a.split(64, 1), b.split(64)))

    def forward(keep, x, w):
        h = product(keep, x, w)
        return h.relu(), (x, w, h > 0)

    def backward(keep, dy, x, w, is_on):
        g = dy * is_on
        if variant == "narrow_dw":
            return product(keep, g, w.T), _running_sum(keep, x[:, :, None] * g[:, None])
        return product(keep, g.half().float() if variant == "half_dy" else g, w.T), product(keep, x.T, g)

    return _fused(forward, backward, (x, w), variant)


def peak_plain(x, variant):
    return x.amax(-1)


def peak(x, variant):
    def forward(keep, x):
        is_top = x == x.amax(-1, keepdim=True)
        return x.amax(-1), (is_top if variant == "every_tie" else is_top & (is_top.cumsum(-1) == 1),)

    return _fused(forward, lambda keep, dy, chosen: [dy[:, None] * chosen], (x,), variant)


def attend_plain(q, k, v, variant):
    future = torch.ones(len(q), len(k), dtype=torch.bool).triu(1)
    return (q @ k.T / math.sqrt(q.shape[1])).masked_fill(future, -math.inf).softmax(-1) @ v


def attend_library(q, k, v, variant):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def attend(q, k, v, variant):
    def scores(keep, q, k):
        future = torch.ones(len(q), len(k), dtype=torch.bool).triu(1)
        return keep(q @ k.T / math.sqrt(q.shape[1]), "stored_scores").masked_fill(future, -math.inf)

    def forward(keep, q, k, v):
        lse = scores(keep, q, k).logsumexp(-1, keepdim=True)
        out = keep(keep((scores(keep, q, k) - lse).exp()) @ v)
        return out, (q, k, v, out, keep(lse, "stored_lse"))

    def backward(keep, dy, q, k, v, out, lse):
        p = (scores(keep, q, k) - lse).exp()
        if variant == "last_key":
            p[:, -1] = 0
        delta = (dy * out)[:, : -4 if variant == "short_delta" else None].sum(-1, keepdim=True)
        ds = keep(p * (keep(dy @ v.T, "stored_scores") - delta)) / math.sqrt(q.shape[1])
        return ds @ k, ds.T @ q, keep(p).T @ dy

    return _fused(forward, backward, (q, k, v), variant)


def _angles(x, dtype):
    return torch.arange(len(x), dtype=dtype)[:, None] * 10000 ** -torch.linspace(0, 1, x.shape[1], dtype=dtype)


def wave_plain(x, variant):
    return x * _angles(x, torch.float64).cos().to(x.dtype)


def wave(x, variant):
    table = _angles(x, torch.float32).cos()
    table = table.bfloat16().float() if variant == "bfloat16_table" else table
    return _fused(lambda keep, x: (x * table, ()), lambda keep, dy: [dy * table], (x,), variant)


def distance_plain(x, y, variant):
    return (x - y).square().mean()


def distance(x, y, variant):
    def backward(keep, dy, gap):
        count = -(-gap.numel() // 128) * 128 if variant == "padded_count" else gap.numel()
        g = keep(keep(dy / count, "stored_steps") * 2 * gap, "stored_steps")
        return g, -g

    def forward(keep, x, y):
        gap = keep(x - y, "stored_steps")
        return keep(gap * gap, "narrow_square").mean(), (gap,)

    return _fused(forward, backward, (x, y), variant)
