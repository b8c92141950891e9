"""PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .framework import ALL_DTYPES, Framework, Native, Row, same_name
from .launch import CannotStart
from .program import Function

DEVICE = "cpu"
PREAMBLE = """
import numpy as np
import torch
import torch.nn.functional as F
"""

WRAPS = ("wrap",)
COORDINATES = "tuple(indices.unbind(-1))"
HAS_COORDINATES = "indices.shape[-1] > 0"
PLAIN_IDS = "segment_ids.dim() == 1 and (segment_ids >= 0).all()"
# An empty segment holds the reduction's identity here, and 0 in the catalogue.
FULL_SEGMENTS = "len(segment_ids) > 0 and (segment_ids.min() < 0 or torch.bincount(segment_ids).all())"
IMAGE = "x.permute(0, 3, 1, 2)"
TO_NHWC = ".permute(0, 2, 3, 1)"
HAS_PIXELS = "all(x.shape[1:])"
CONVOLVES = f"{HAS_PIXELS} and filter.numel() > 0 and (padding == 'valid' or strides == [1, 1])"


def coo(shape: str, prefix: str = "") -> str:
    return f"torch.sparse_coo_tensor({prefix}indices.T, {prefix}values, {shape}, check_invariants=True)"


def scatter_extreme(mode: str) -> Row:
    return Row(f"x.index_reduce(0, indices[:, 0], updates, '{mode}')", "indices.dim() == 2 and indices.shape[1] == 1")


def unsorted_segment(mode: str, empty: str) -> Row:
    start = f"x.new_full((num_segments, *x.shape[1:]), {empty})"
    return Row(f"{start}.index_reduce(0, segment_ids, x, '{mode}', include_self=False)", PLAIN_IDS)


def segment(mode: str, needs: str) -> Row:
    return Row(f"torch.segment_reduce(x, '{mode}', lengths=torch.bincount(segment_ids))", needs)


def reduction(name: str) -> Row:
    # An empty `dim` means all axes here, and none in the catalogue.
    return Row(f"torch.{name}(x, list(range(x.dim())) if axes is None else axes, keepdims)", "axes != []")


ROWS = {
    "gather": Row(
        "torch.index_select(x, axis, indices) if indices.dim() == 1 else x[(slice(None),) * range(x.dim())[axis] + (indices,)]",
        "batch_dims == 0",
        negative=WRAPS,
    ),
    "gather_nd": Row(f"x[{COORDINATES}]", f"batch_dims == 0 and {HAS_COORDINATES}", negative=WRAPS),
    "scatter_nd": Row(
        f"updates.new_zeros(shape).index_put({COORDINATES}, updates, accumulate=True)", HAS_COORDINATES, negative=WRAPS
    ),
    "tensor_scatter_add": Row(f"x.index_put({COORDINATES}, updates, accumulate=True)", HAS_COORDINATES, negative=WRAPS),
    # Repeated indices are documented as undefined.
    "tensor_scatter_update": Row(
        f"x.index_put({COORDINATES}, updates)",
        f"{HAS_COORDINATES} and len(set(map(tuple, indices.flatten(0, -2).tolist()))) == indices[..., 0].numel()",
        negative=WRAPS,
    ),
    "tensor_scatter_max": scatter_extreme("amax"),
    "tensor_scatter_min": scatter_extreme("amin"),
    "take_along_axis": Row("torch.gather(x, axis, indices)"),
    "scatter_add_along_axis": Row("torch.scatter_add(x, axis, indices, updates)"),
    # With padding_idx, the row is still read; only its gradient is dropped.
    "embedding": Row("F.embedding(indices, weights)", "padding_idx is None and weights.dim() == 2"),
    "embedding_bag": Row("F.embedding_bag(indices, weights, offsets, mode=mode)"),
    "boolean_mask": Row("x[mask]"),
    "top_k": Row("tuple(torch.topk(x, k))"),
    "sort": Row("torch.sort(x, axis).values"),
    "unsorted_segment_sum": Row("x.new_zeros((num_segments, *x.shape[1:])).index_add(0, segment_ids, x)", PLAIN_IDS),
    "unsorted_segment_mean": unsorted_segment("mean", "0"),
    "unsorted_segment_prod": unsorted_segment("prod", "1"),
    "unsorted_segment_max": unsorted_segment("amax", "-torch.inf"),
    "unsorted_segment_min": unsorted_segment("amin", "torch.inf"),
    "segment_sum": segment("sum", "len(segment_ids) > 0"),
    "segment_mean": segment("mean", FULL_SEGMENTS),
    "segment_max": segment("max", FULL_SEGMENTS),
    "sparse_dense_add": Row(f"dense + {coo('dense.shape')}"),
    "sparse_add": Row(
        f"(lambda s: (s.indices().T, s.values()))(({coo('shape', 'a_')} + {coo('shape', 'b_')}).coalesce())"
    ),
    "sparse_dense_matmul": Row(
        f"torch.sparse.mm({coo('shape')}.t() if adjoint_a else {coo('shape')}, b.T if adjoint_b else b)"
    ),
    "sparse_reduce_sum": Row(f"torch.sparse.sum({coo('shape')}, axes).to_dense()", "axes != [] and not keepdims"),
    "sparse_softmax": Row(
        f"torch.sparse.softmax({coo('shape')}, -1).values()", "indices.tolist() == sorted(indices.tolist())"
    ),
    "reshape": Row("torch.reshape(x, shape)"),
    "transpose": Row("torch.permute(x, tuple(reversed(range(x.dim()))) if perm is None else perm)"),
    "expand_dims": Row("torch.unsqueeze(x, axis)"),
    "squeeze": Row("torch.squeeze(x) if axes is None else torch.squeeze(x, axes)"),
    "broadcast_to": Row("torch.broadcast_to(x, shape)"),
    "tile": Row("torch.tile(x, reps)"),
    "reverse": Row("torch.flip(x, axes)", "axes is not None"),
    "roll": Row("torch.roll(x, shift, axis)"),
    "concat": Row("torch.cat(xs, axis)"),
    "stack": Row("torch.stack(xs, axis)"),
    "split": Row("torch.split(x, sizes, axis)"),
    "unstack": Row("torch.unbind(x, axis)"),
    "slice": Row(
        "x[tuple(slice(b, None if n < 0 else b + n) for b, n in zip(begin, size))]",
        "min(begin, default=0) >= 0",
        large=("clamp",),
    ),
    "strided_slice": Row("x[tuple(map(slice, begin, end, strides))]", "all(s >= 0 for s in strides)"),
    "pad": Row(
        "F.pad(x, [n for pair in reversed(paddings) for n in pair], value=value) if mode == 'constant'"
        " else F.pad(x[None], [n for pair in reversed(paddings) for n in pair], mode)[0]",
        "mode == 'constant' or (mode == 'reflect' and 1 <= x.dim() <= 3 and x.numel() > 0)",
    ),
    "reduce_sum": reduction("sum"),
    "reduce_mean": reduction("mean"),
    "reduce_prod": Row(
        "torch.prod(x) if axes is None else torch.prod(x, axes[0], keepdims)",
        "not keepdims if axes is None else len(axes) == 1",
    ),
    "reduce_max": reduction("amax"),
    "reduce_min": reduction("amin"),
    "logsumexp": reduction("logsumexp"),
    "cumsum": Row("torch.cumsum(x, axis)", "not exclusive and not reverse"),
    "cumprod": Row("torch.cumprod(x, axis)", "not exclusive and not reverse"),
    **same_name("torch", "add sub mul div pow maximum minimum atan2", "a, b"),
    "squared_difference": Row("F.mse_loss(a, b, reduction='none')"),
    **same_name("torch", "neg abs square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan"),
    **same_name("torch", "sinh cosh tanh erf sigmoid relu"),
    **same_name("F", "softplus elu gelu"),
    "leaky_relu": Row("F.leaky_relu(x, alpha)"),
    "clip": Row("torch.clamp(x, min, max)"),
    "where": Row("torch.where(condition, a, b)"),
    "matmul": Row("torch.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)"),
    "einsum": Row("torch.einsum(equation, *xs)"),
    "solve": Row("torch.linalg.solve(a, b)"),
    **same_name("torch.linalg", "inv det"),
    "softmax": Row("torch.softmax(x, axis)"),
    "log_softmax": Row("torch.log_softmax(x, axis)"),
    # -100 is the documented label to ignore.
    "sparse_softmax_cross_entropy": Row(
        "F.cross_entropy(logits, labels, reduction='none')", "logits.dim() <= 2 and not (labels == -100).any()"
    ),
    "layer_norm": Row("F.layer_norm(x, x.shape[-1:], scale, offset, epsilon)"),
    "conv2d": Row(
        f"F.conv2d({IMAGE}, filter.permute(3, 2, 0, 1), None, strides, padding, dilations){TO_NHWC}", CONVOLVES
    ),
    "depthwise_conv2d": Row(
        f"F.conv2d({IMAGE}, filter.flatten(2).permute(2, 0, 1)[:, None], None, strides, padding, dilations, x.shape[3]){TO_NHWC}",
        CONVOLVES,
    ),
    "max_pool": Row(f"F.max_pool2d({IMAGE}, window, strides){TO_NHWC}", f"padding == 'valid' and {HAS_PIXELS}"),
    "avg_pool": Row(f"F.avg_pool2d({IMAGE}, window, strides){TO_NHWC}", f"padding == 'valid' and {HAS_PIXELS}"),
    "resize_bilinear": Row(
        f"F.interpolate({IMAGE}, size, mode='bilinear', align_corners=align_corners){TO_NHWC}",
        f"align_corners != half_pixel_centers and {HAS_PIXELS}",
    ),
}


def tensor(data: Any, dtype: str) -> Native:
    return torch.from_numpy(np.array(data)).to(DEVICE, getattr(torch, dtype))


def to_numpy(t: Native) -> Any:
    t = torch.as_tensor(t).detach().to_dense().cpu()
    return (t.float() if t.dtype == torch.bfloat16 else t).resolve_neg().numpy()


def view(t: Native, layout: str) -> Native:
    if layout == "transposed":
        flipped = list(reversed(range(t.dim())))
        return t.permute(flipped).contiguous().permute(flipped)
    if layout == "strided":
        return torch.stack([t, torch.ones_like(t)], -1)[..., 0]
    for axis in range(t.dim()):
        if (t == t.narrow(axis, 0, 1)).all():
            kept = t[tuple(slice(1) if a == axis or t.stride(a) == 0 else slice(None) for a in range(t.dim()))]
            t = kept.clone().expand(t.shape)
    return t


def vjp(f: Function, xs: list[Native], dys: list[Native], again: bool = False) -> tuple[list[Native], list[Native]]:
    xs = [x.requires_grad_() for x in xs]
    ys = f(*xs)
    pairs = [(y, dy) for y, dy in zip(ys, dys) if dy is not None and y.requires_grad]
    if not pairs:
        return ys, [None] * len(xs)
    outputs, upstream = zip(*pairs)
    found = torch.autograd.grad(outputs, xs, upstream, allow_unused=True, create_graph=again)
    return ys, [g.to_dense() if again and g is not None else g for g in found]


def sparse_parts(gradient: Native) -> tuple[Native, Native, list[int]] | None:
    if not gradient.is_sparse or gradient.sparse_dim() != 1:
        return None
    return gradient._indices()[0], gradient._values(), list(gradient.shape)


def create(device: str) -> Framework:
    global DEVICE
    DEVICE = device
    if device == "cuda" and not torch.cuda.is_available():
        raise CannotStart("--device cuda was asked for, but PyTorch sees no GPU")
    # The first backward call imports much of torch, which belongs to start-up and not to a case's time.
    vjp(lambda x: [x * x], [torch.ones(1)], [torch.ones(1)])
    preamble = f"{PREAMBLE}DEVICE = {device!r}\n"
    if device == "cuda":
        preamble += "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False\n"
    return Framework(
        name="torch",
        version=str(torch.__version__),
        preamble=preamble,
        rows=ROWS,
        tensor=tensor,
        to_numpy=to_numpy,
        vjp=vjp,
        view=view,
        sparse_parts=sparse_parts,
        row_dtypes=tuple(dtype for dtype in ALL_DTYPES if dtype != "int32"),
        has_mutable_tensors=True,
    )
