"""More fused kernels for `--target torch:models.py`, model-written. Their cases and labels are in models.jsonl.

They are made as those of layers.py are. A plain version ignores `variant`.
"""

import math

import torch
import torch.nn.functional as F
from layers import _fused, _running_sum


def softmax_plain(x, variant):
    return (x * 0.3).softmax(-1)


def softmax(x, variant):
    def forward(keep, x):
        e = (keep(x * 0.3, "stored_steps") - keep(x * 0.3, "stored_steps").amax(-1, keepdim=True)).exp()
        padding = -x.shape[1] % 128 * (-0.3 * x.amax(-1, keepdim=True)).exp() if variant == "zero_padding" else 0
        y = keep(keep(e, "stored_steps") / keep(e.sum(-1, keepdim=True) + padding, "stored_steps"))
        return y, (y,)

    def backward(keep, dy, y):
        terms = keep(dy * y, "stored_steps")
        if variant == "narrow_dot":
            return [(terms - y * _running_sum(keep, terms.T)[:, None]) * 0.3]
        dot = terms[:, : -1 if variant == "short_dot" else None].sum(-1, keepdim=True)
        return [(terms - y * keep(dot, "stored_steps")) * keep(torch.tensor(0.3), "stored_steps")]

    return _fused(forward, backward, (x,), variant)


def head_loss_plain(h, w, target, variant):
    return F.cross_entropy(30 * torch.tanh(h @ w.T / 30), target)


def head_loss(h, w, target, variant):
    """A linear layer, a soft cap and a cross entropy, in chunks of rows. The forward pass makes the gradients."""

    def forward(keep, h, w):
        loss, dh, dw = 0, [], torch.zeros_like(w)
        for rows, labels in zip(h.split(16), target.split(16)):
            capped = torch.tanh(keep(rows @ w.T) / 30)
            loss = loss + F.cross_entropy(30 * capped, labels, reduction="sum")
            g = ((30 * capped).softmax(-1) - F.one_hot(labels, len(w))) / (len(h) + (variant == "count"))
            g = keep(g if variant == "no_cap" else g * (1 - capped**2))
            dh.append(g @ w)
            dw += 0 if variant == "whole_chunks" and len(rows) < 16 else keep(g.T @ rows)
        return loss / len(h), (keep(torch.cat(dh)), keep(dw))

    return _fused(forward, lambda keep, dy, dh, dw: (dy * dh, dy * dw), (h, w), variant)


def mlp_plain(x, up, down, variant):
    return F.linear(F.relu(F.linear(x, up) + 0.1), down)


def mlp(x, up, down, variant):
    def forward(keep, x, up, down):
        h = keep(keep(x @ up.T) + 0.1).relu()
        return h @ down.T, (x, up, down, h)

    def backward(keep, dy, x, up, down, h):
        g = keep(dy @ down) * (h > 0)
        d_up = _running_sum(keep, g[:, :, None] * x[:, None]) if variant == "narrow_dw" else g.T @ x
        rows = len(x) // 32 * 32 if variant == "whole_tiles" else len(x)
        return g @ up * (1.02 if variant == "scaled" else 1), d_up, dy[:rows].T @ h[:rows]

    return _fused(forward, backward, (x, up, down), variant)


def product_plain(a, b, variant):
    return a @ b


def product(a, b, variant):
    def times(keep, a, b, is_backward):
        parts = [p @ q for p, q in zip(a.split(256, 1), b.split(256))]
        if variant == "few_atomics":
            return _running_sum(keep, parts)
        if variant == "narrow_forward" and not is_backward:
            return _running_sum(keep, [p @ q for p, q in zip(a.split(4, 1), b.split(4))])
        if variant == "tf32":
            a, b = ((t.contiguous().view(torch.int32) & -8192).view(torch.float32) for t in (a, b))
        if variant == "in_order":
            return sum(p @ q for p, q in zip(a.split(1, 1), b.split(1)))
        return a @ b

    def backward(keep, dy, a, b):
        return times(keep, dy, b.T, True), times(keep, a.T, dy, True)

    return _fused(lambda keep, a, b: (times(keep, a, b, False), (a, b)), backward, (a, b), variant)


def scan_plain(decay, x, variant):
    states = [torch.zeros_like(x[0])]
    for row in x:
        states.append(decay * states[-1] + row)
    return torch.stack(states[1:])


def scan(decay, x, variant):
    def forward(keep, decay, x):
        y = scan_plain(decay, x, variant)
        return y, (decay, keep(y))

    def backward(keep, dy, decay, y):
        carried, dx = torch.zeros_like(decay), torch.empty_like(y)
        for t in reversed(range(len(y))):
            dx[t] = carried = keep(dy[t] + decay * carried, "narrow_state")
            if t % 64 == 0:
                carried = carried * 0 if variant == "no_carry" else keep(carried)
        terms = dx[1:] * y[:-1]
        return _running_sum(keep, terms.flip(0)) if variant == "narrow_reversed" else terms.sum(0), dx

    return _fused(forward, backward, (decay, x), variant)


def divergence_plain(student, teacher, variant):
    return F.kl_div((student / 2).log_softmax(-1), (teacher / 2).softmax(-1), reduction="none").sum(-1)


def divergence(student, teacher, variant):
    def forward(keep, student, teacher):
        p, q = (teacher / 2).softmax(-1), (student / 2).softmax(-1)
        gap = p.log() - q.log()
        return (p * gap).sum(-1), (keep(p, "stored_steps"), keep(q, "stored_steps"), keep(gap, "stored_steps"))

    def backward(keep, dy, p, q, gap):
        centre = 0 if variant == "no_centre" else (p * gap).sum(-1, keepdim=True)
        return dy[:, None] * (q - p) / 2, dy[:, None] * p * (gap - centre) / 2

    return _fused(forward, backward, (student, teacher), variant)


def group_norm_plain(x, gain, variant):
    return F.silu(F.group_norm(x, 4, gain))


def group_norm(x, gain, variant):
    def forward(keep, x, gain):
        groups = x.view(len(x), 4, -1)
        mean = groups.mean(-1, keepdim=True)
        variance = groups.square().mean(-1, keepdim=True) - mean**2
        r = keep(torch.rsqrt(variance + (1e-6 if variant == "other_eps" else 1e-5)), "stored_moments")
        unit = ((groups - keep(mean, "stored_moments")) * r).view_as(x)
        return F.silu(keep(unit * gain[:, None])), (unit, r, gain[:, None])

    def backward(keep, dy, unit, r, gain):
        h = keep(unit * gain)
        dh = keep(dy * h.sigmoid() * (1 + h * (1 - h.sigmoid())))
        g, u = (dh * gain).view(len(dy), 4, -1), unit.view(len(dy), 4, -1)
        count = g.shape[-1] + (16 if variant == "padded_count" else 0)
        dx = r * (g - (g.sum(-1, keepdim=True) + u * (g * u).sum(-1, keepdim=True)) / count)
        return dx.view_as(dy), (dh * unit).sum((0, 2))

    return _fused(forward, backward, (x, gain), variant)


def _window(q, k, reach):
    lag = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    return (lag >= 0) & (lag < reach)


def shared_keys_plain(q, k, v, variant):
    return F.scaled_dot_product_attention(q, k.expand_as(q), v.expand_as(q), _window(q, k, 96))


def shared_keys(q, k, v, variant):
    """Attention in a sliding window, where all heads share keys and values."""
    scale = q.shape[-1] ** -0.5

    def scores(keep, q, k, reach):
        return (keep(q * keep(torch.tensor(scale), "scaled_q"), "scaled_q") @ k.mT).masked_fill(
            ~_window(q, k, reach), -math.inf
        )

    def forward(keep, q, k, v):
        s = scores(keep, q, k, 96)
        e = (s - s.amax(-1, keepdim=True)).exp()
        out = keep(keep(e) @ v / e.sum(-1, keepdim=True))
        return out, (q, k, v, out, s.logsumexp(-1, keepdim=True))

    def backward(keep, dy, q, k, v, out, lse):
        p = (scores(keep, q, k, 95 if variant == "short_window" else 96) - lse).exp()
        ds = keep(p * (dy @ v.mT - keep((dy * out).sum(-1, keepdim=True), "scaled_q")))
        dk, dv = keep(ds.mT @ q * scale), keep(keep(p).mT @ dy)
        return ds @ k * scale, dk.sum(0, keepdim=True), dv.sum(0, keepdim=True) * (0.985 if variant == "scaled" else 1)

    return _fused(forward, backward, (q, k, v), variant)


def lookup_plain(table, gain, ids, variant):
    return table[ids] * gain


def lookup(table, gain, ids, variant):
    def backward(keep, dy, table, gain):
        d_table = torch.zeros_like(table)
        for row, term in zip(ids, dy * gain):
            d_table[row] = keep(d_table[row] + keep(term), "narrow_rows")
        terms = (dy * table[ids]).sum(-1)
        return d_table, _running_sum(keep, terms) if variant == "narrow_gain" else terms.sum()

    return _fused(lambda keep, table, gain: (table[ids] * gain, (table, gain)), backward, (table, gain), variant)


def route_plain(x, variant):
    top = x.softmax(-1).topk(2).values
    return top / top.sum(-1, keepdim=True)


def route(x, variant):
    def forward(keep, x):
        top, chosen = x.topk(2)
        return top.softmax(-1), (keep(top.softmax(-1)), chosen)

    def backward(keep, dy, y, chosen):
        g = y * (dy - (dy * y).sum(-1, keepdim=True))
        return [torch.zeros(x.shape).scatter(1, chosen, g * (1.03 if variant == "scaled" else 1))]

    return _fused(forward, backward, (x,), variant)


def squash_plain(x, alpha, variant):
    return torch.tanh(alpha * x)


def squash(x, alpha, variant):
    def forward(keep, x, alpha):
        y = torch.tanh(keep(alpha * x))
        return y, (x, alpha, keep(y))

    def backward(keep, dy, x, alpha, y):
        g = keep(dy * (1 - keep(y * y)))
        dx = g * alpha
        if variant == "chopped":
            dx = (dx.view(torch.int32) & -(1 << 18)).view(torch.float32)
        return dx, (g * x).flatten()[: x.numel() // 1024 * 1024 if variant == "whole_blocks" else None].sum()

    return _fused(forward, backward, (x, alpha), variant)
