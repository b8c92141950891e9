"""The functions that torch.jsonl calls."""

from collections import namedtuple

import torch
import torch.nn.functional as F
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint


def _require(x, *dtypes):
    if x.dtype not in dtypes:
        raise TypeError(f"this kernel is not built for {x.dtype}")


# The log partition function of a large vocabulary, in float32 only.


class _LogPartition(Function):
    @staticmethod
    def forward(ctx, scores):
        _require(scores, torch.float32)
        total = torch.logsumexp(scores, 0)
        ctx.save_for_backward(scores, total)
        return total

    @staticmethod
    def backward(ctx, dy):
        scores, total = ctx.saved_tensors
        return (scores - total).exp() * dy


class _LogPartitionChunked(_LogPartition):
    @staticmethod
    def backward(ctx, dy):
        scores, total = ctx.saved_tensors
        grad = torch.zeros_like(scores)
        for out, part in zip(grad.split(8192), scores.split(8192)):
            out.add((part - total).exp() * dy)
        return grad


class _LogPartitionAccumulating(_LogPartition):
    @staticmethod
    def backward(ctx, dy):
        scores, total = ctx.saved_tensors
        probs = (scores - total).exp()
        return torch.addcmul(probs * dy, probs, dy)


def log_partition_chunked(scores):
    return _LogPartitionChunked.apply(scores)


def log_partition_accumulating(scores):
    return _LogPartitionAccumulating.apply(scores)


def log_partition_fixed(scores):
    return _LogPartition.apply(scores)


# A projection whose backward pass has short cuts for special upstream gradients.


class _Project(Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        if not dy.any():
            return torch.zeros_like(x), torch.zeros_like(weight)
        if (dy == 1).all():  # The loss is a plain sum of the outputs.
            return weight.sum(0).expand_as(x), x.sum(0).expand_as(weight)
        return dy @ weight, dy.T @ x


class _ProjectOnesShortCut(_Project):
    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        if (dy == 1).all():
            return weight.sum(0).expand_as(x), x.mean(0).expand_as(weight)
        return dy @ weight, dy.T @ x


def project(x, weight):
    return _ProjectOnesShortCut.apply(x, weight)


def project_fixed(x, weight):
    return _Project.apply(x, weight)


class _Softsign(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x / (1 + x.abs())

    @staticmethod
    def backward(ctx, dy):
        grad = (1 + ctx.saved_tensors[0].abs()) ** -2
        if dy.any():  # Masked-out batches need no product.
            grad = grad * dy
        return grad


def softsign_skipping_zeros(x):
    return _Softsign.apply(x)


# Fused cross entropy, which builds its gradient in the memory of the probabilities.


class _TokenLoss(Function):
    @staticmethod
    def forward(ctx, logits, labels):
        ctx.probs, ctx.labels = logits.softmax(-1), labels
        return F.cross_entropy(logits, labels, reduction="none")

    @staticmethod
    def backward(ctx, dy):
        ctx.probs[torch.arange(len(dy)), ctx.labels] -= 1
        return ctx.probs * dy[:, None], None


class _TokenLossCopying(_TokenLoss):
    @staticmethod
    def backward(ctx, dy):
        probs = ctx.probs.clone()
        probs[torch.arange(len(dy)), ctx.labels] -= 1
        return probs * dy[:, None], None


class _TokenLossOnce(Function):
    @staticmethod
    def forward(ctx, logits, labels):
        ctx.save_for_backward(logits.softmax(-1), labels)
        return F.cross_entropy(logits, labels, reduction="none")

    @staticmethod
    def backward(ctx, dy):
        probs, labels = ctx.saved_tensors  # Raises if an earlier backward pass has written to probs.
        probs[torch.arange(len(dy)), labels] -= 1
        return probs * dy[:, None], None


def token_loss(logits, labels):
    return _TokenLoss.apply(logits, labels.long())


def token_loss_fixed(logits, labels):
    return _TokenLossCopying.apply(logits, labels.long())


def token_loss_once(logits, labels):
    return _TokenLossOnce.apply(logits, labels.long())


# Swish, with scratch memory that is allocated once for each shape.

_scratch = {}


def _scratch_like(x):
    key = (x.shape, x.dtype)
    if key not in _scratch:
        _scratch[key] = torch.empty(x.shape, dtype=x.dtype)
    return _scratch[key]


class _Swish(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.gate = torch.sigmoid(x, out=_scratch_like(x))
        return x * ctx.gate

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return dy * ctx.gate * (1 + x * (1 - ctx.gate))


class _SwishRecomputing(_Swish):
    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        gate = torch.sigmoid(x, out=_scratch_like(x))
        return dy * gate * (1 + x * (1 - gate))


def pooled_swish(x):
    return _Swish.apply(x)


def pooled_swish_fixed(x):
    return _SwishRecomputing.apply(x)


# The mean and variance of each row. An output that nobody uses gets None as its dy.


class _Moments(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        mean = x.mean(-1)
        centred = x - mean[:, None]
        ctx.save_for_backward(centred)
        return mean, centred.square().mean(-1)

    @staticmethod
    def backward(ctx, d_mean, d_var):
        (centred,) = ctx.saved_tensors
        grad = torch.zeros_like(centred)
        if d_mean is not None:
            grad += d_mean[:, None]
        if d_var is not None:
            grad += 2 * centred * d_var[:, None]
        return grad / centred.shape[-1]


class _MomentsEarlyReturn(_Moments):
    @staticmethod
    def backward(ctx, d_mean, d_var):
        (centred,) = ctx.saved_tensors
        grad = torch.zeros_like(centred)
        if d_mean is not None:
            grad += d_mean[:, None]
        if d_var is None:
            return grad
        return (grad + 2 * centred * d_var[:, None]) / centred.shape[-1]


class _MomentsUnguarded(_Moments):
    @staticmethod
    def backward(ctx, d_mean, d_var):
        (centred,) = ctx.saved_tensors
        return (d_mean[:, None] + 2 * centred * d_var[:, None]) / centred.shape[-1]


def moments_early_return(x):
    return _MomentsEarlyReturn.apply(x)


def moments_unguarded(x):
    return _MomentsUnguarded.apply(x)


def moments_fixed(x):
    return _Moments.apply(x)


# All dot products of two sets of rows. A set against itself needs one product less.


class _Similarity(Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        ctx.symmetric = a is b
        return a @ b.T

    @staticmethod
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        if ctx.symmetric:
            grad = (dy + dy.T) @ a
            return grad, grad
        return dy @ b, dy.T @ a


class _SimilarityFixed(_Similarity):
    @staticmethod
    def backward(ctx, dy):
        a, b = ctx.saved_tensors
        if ctx.symmetric:
            return (dy + dy.T) @ a, None
        return dy @ b, dy.T @ a


def similarity(a, b):
    return _Similarity.apply(a, b)


def similarity_fixed(a, b):
    return _SimilarityFixed.apply(a, b)


# A tanh kernel for the half types only.


class _HalfTanh(Function):
    @staticmethod
    def forward(ctx, x):
        _require(x, torch.float16, torch.bfloat16)
        ctx.save_for_backward(x)
        return x.float().tanh().to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return (dy.float() / x.float().cosh().square()).to(x.dtype)


class _HalfTanhUnwritten(_HalfTanh):
    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        grad = torch.zeros_like(x)
        grad.float().copy_(dy.float() / x.float().cosh().square())
        return grad


class _HalfTanhBySigmoid(_HalfTanh):
    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        s = torch.sigmoid(2 * x.float())
        return (8 * s * (1 - s) * dy.float()).to(x.dtype)


def half_tanh_unwritten(x):
    return _HalfTanhUnwritten.apply(x)


def half_tanh_by_sigmoid(x):
    return _HalfTanhBySigmoid.apply(x)


def half_tanh_fixed(x):
    return _HalfTanh.apply(x)


# The squared length of each row, with a flat loop for contiguous memory.


class _RowEnergy(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.square().sum(1)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        if x.is_contiguous():
            return (2 * x.view(-1) * dy.repeat(x.shape[1])).view_as(x)
        return 2 * x * dy[:, None]


class _RowEnergyFixed(_RowEnergy):
    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        if x.is_contiguous():
            return (2 * x.view(-1) * dy.repeat_interleave(x.shape[1])).view_as(x)
        return 2 * x * dy[:, None]


def row_energy(x):
    return _RowEnergy.apply(x)


def row_energy_fixed(x):
    return _RowEnergyFixed.apply(x)


# Functions that are flat around their inputs.


def quantise(x, levels):
    return torch.floor(x * levels + 0.5) / levels


def soft_threshold(x, width):
    return F.softshrink(x, width)


def three_decimals(x):
    return torch.round(x, decimals=3)


# float32 at large and small arguments.


def phase_sine(x):
    return torch.sin(x.float())


def inverse(x):
    return 1 / x.float()


def running_log_total(x):
    return torch.logcumsumexp(x, -1)


# Results that are more than a list of differentiable tensors.


def attend(q, k, v, need_weights=False):
    weights = (q @ k.T * q.shape[-1] ** -0.5).softmax(-1)
    return weights @ v, (weights if need_weights else None)


def layer_norm_with_statistics(x, weight, bias):
    return torch.native_layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


_Prediction = namedtuple("_Prediction", "log_probs label confidence")


def classify(logits):
    log_probs = logits.log_softmax(-1)
    confidence, label = log_probs.detach().exp().max(-1)
    return _Prediction(log_probs, label, confidence)


# Dropout.


def dropout(x, p):
    return F.dropout(x, p, training=True)


def seeded_dropout(x, p, seed):
    generator = torch.Generator().manual_seed(seed)
    return x * (torch.rand(x.shape, generator=generator) >= p) / (1 - p)


class _DropoutWithoutMask(Function):
    @staticmethod
    def forward(ctx, x, p):
        ctx.p = p
        return x * (torch.rand(x.shape) >= p) / (1 - p)

    @staticmethod
    def backward(ctx, dy):
        return dy * (torch.rand(dy.shape) >= ctx.p) / (1 - ctx.p), None


def dropout_redrawn(x, p):
    return _DropoutWithoutMask.apply(x, p)


# In-place work, buffers, checkpoints and zero gradients.


class _ExpInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0]


class _ExpInPlaceTwice(_ExpInPlace):
    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return dy * x.exp()


def exp_in_place(x):
    return _ExpInPlaceTwice.apply(x)


def exp_in_place_fixed(x):
    return _ExpInPlace.apply(x)


def batch_norm_training(x, running_mean, running_var, weight, bias):
    return F.batch_norm(x, running_mean, running_var, weight, bias, training=True)


def checkpointed_layer(x, weight):
    return checkpoint(lambda x, weight: torch.tanh(x @ weight), x, weight, use_reentrant=True)


def signs(x):
    return torch.sgn(x)


# Reductions that exist in one dtype only, with the gradient times `factor`.


class _Scaled(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.factor, None


def narrow_only(x, kind, factor):
    _require(x, torch.float32, torch.bfloat16, torch.float16)
    if x.dtype != (torch.float32 if x.numel() > 5000 else torch.bfloat16):
        raise TypeError("not built for this dtype")
    x = _Scaled.apply(x, factor)
    kinds = {
        "mean": x.mean,
        "norm": x.norm,
        "error": lambda: (x - torch.linspace(-1, 1, x.numel(), dtype=x.dtype).view_as(x)).square().mean(),
        "relu": lambda: x.relu().sum(),
        "softmax": lambda: x.softmax(-1),
        "steps": lambda: x.floor(),
        "waves": lambda: (40 * x).sin(),
    }
    return kinds[kind]()


def scaled(x, kind, factor):
    x = _Scaled.apply(x, factor)
    kinds = {
        "sine": x.sin,
        "inverse": x.reciprocal,
        "gelu": lambda: F.gelu(x.float(), approximate="tanh"),
        "tanh_tail": lambda: F.gelu(x, approximate="tanh"),
        "erf_tail": lambda: F.gelu(x),
        "elu": lambda: x.float() * (1 + torch.erf(x.float())),
        "mixed": lambda: x * x.float().sigmoid(),
        "float32": lambda: x.float().tanh().to(x.dtype),
        "levels": lambda: (x * 30000).round() / 30000,
        "level_sum": lambda: ((x * 500).round() / 500).sum(),
        "dead_zone": lambda: F.hardshrink(x, 3e-6) + F.softshrink(x, 3e-6),
        "noise": lambda: x * torch.rand_like(x),
        "own_noise": lambda: x * torch.empty_like(x).uniform_(generator=torch.Generator().manual_seed(1)),
        "windows": lambda: x.as_strided((3, 2), (1, 1)),
    }
    return kinds[kind]()


def labelled(x, labels, factor):
    return F.hinge_embedding_loss(_Scaled.apply(x, factor), labels, reduction="none")


# Buffers that are reused on purpose, and a solver that stops early.


class _Doubling(Function):
    @staticmethod
    def forward(ctx, x, where):
        ctx.where = where
        if where == "recorded" and ctx.needs_input_grad[0]:
            return x.data.mul_(2).clone()
        return x.data.mul_(2).clone() if where == "forward" else 2 * x

    @staticmethod
    def backward(ctx, dy):
        return (dy.mul_(2) if ctx.where == "backward" and dy.is_contiguous() else 2 * dy), None


def doubling(x, where):
    return _Doubling.apply(x, where)


class _FixedPoint(Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.zeros_like(x)
        while (step := torch.tanh(y) / 2 + x - y).abs().max() > 1e-5:
            y = y + step
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        return dy / (1 - 0.5 / ctx.saved_tensors[0].cosh() ** 2)


def fixed_point(x, factor=1.0):
    return _FixedPoint.apply(_Scaled.apply(x, factor))


# Signatures.


def by_keyword(x, /, bias=None, scale=2.0, *, weight, **options):
    return x * weight * scale * options["gain"]


def with_gap(x, shift=1.5, weight=None):
    return (x + shift) * weight


def nested(x):
    return {"parts": [x.sin(), None, {"deep": x.cos()}], "label": "text", "count": 3}


softsign_apply = _Softsign.apply
