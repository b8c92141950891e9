"""MLX."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from .framework import Framework, Native, Row, same_name
from .launch import CannotStart
from .program import Function

# mlx.nn would otherwise compile its activations with the host's C++ compiler.
PREAMBLE = """
import numpy as np
import mlx.core as mx
import mlx.nn as nn
mx.disable_compile()
"""

COORDINATES = "tuple(indices[..., k] for k in range(indices.shape[-1]))"
HAS_COORDINATES = "indices.shape[-1] > 0"
PLAIN_IDS = "not (np.array(segment_ids) < 0).any()"
ON_CPU = "stream=mx.cpu"


def indexing(call: str, needs: str = "True") -> Row:
    return Row(call, needs, negative=("wrap",), large=("undefined",))


def segment(method: str, empty: str) -> Row:
    start = f"mx.full((num_segments, *x.shape[segment_ids.ndim:]), {empty}, x.dtype)"
    return indexing(f"{start}.at[segment_ids].{method}(x)", PLAIN_IDS)


ROWS = {
    "gather": indexing("mx.take(x, indices, axis)", "batch_dims == 0"),
    "gather_nd": indexing(f"x[{COORDINATES}]", f"batch_dims == 0 and {HAS_COORDINATES}"),
    "scatter_nd": indexing(f"mx.zeros(shape, updates.dtype).at[{COORDINATES}].add(updates)", HAS_COORDINATES),
    **{
        f"tensor_scatter_{ours}": indexing(f"x.at[{COORDINATES}].{theirs}(updates)", HAS_COORDINATES)
        for ours, theirs in [("add", "add"), ("max", "maximum"), ("min", "minimum")]
    },
    "tensor_scatter_update": indexing(f"(y := mx.array(x), y.__setitem__({COORDINATES}, updates))[0]", HAS_COORDINATES),
    "take_along_axis": indexing("mx.take_along_axis(x, indices, axis)"),
    "embedding": indexing("weights[indices]", "padding_idx is None"),
    "sort": Row("mx.sort(x, axis)"),
    "unsorted_segment_sum": segment("add", "0"),
    "unsorted_segment_prod": segment("multiply", "1"),
    "unsorted_segment_max": segment("maximum", "-np.inf"),
    "unsorted_segment_min": segment("minimum", "np.inf"),
    "reshape": Row("mx.reshape(x, shape)"),
    "transpose": Row("mx.transpose(x, perm)"),
    "expand_dims": Row("mx.expand_dims(x, axis)"),
    "squeeze": Row("mx.squeeze(x, axes)"),
    "broadcast_to": Row("mx.broadcast_to(x, shape)"),
    "tile": Row("mx.tile(x, reps)"),
    "roll": Row("mx.roll(x, shift, axis)"),
    "concat": Row("mx.concatenate(xs, axis)"),
    "stack": Row("mx.stack(xs, axis)"),
    "split": Row("mx.split(x, np.cumsum(sizes)[:-1].tolist(), axis)"),
    "slice": Row(
        "x[tuple(slice(b, None if n < 0 else b + n) for b, n in zip(begin, size))]",
        "x.ndim > 0 and min(begin) >= 0",
        large=("clamp",),
    ),
    "strided_slice": Row("x[tuple(map(slice, begin, end, strides))]", "x.ndim > 0"),
    "pad": Row("mx.pad(x, list(map(tuple, paddings)), constant_values=value)", "mode == 'constant' and x.ndim > 0"),
    **same_name("mx", "reduce_sum=sum reduce_mean=mean reduce_prod=prod", "x, axes, keepdims"),
    # The maximum of an empty array is refused, whatever the axes.
    "logsumexp": Row("mx.logsumexp(x, axes, keepdims)", "x.size > 0"),
    "reduce_max": Row("mx.max(x, axes, keepdims)", "x.size > 0"),
    "reduce_min": Row("mx.min(x, axes, keepdims)", "x.size > 0"),
    **same_name("mx", "cumsum cumprod", "x, axis, reverse=reverse, inclusive=not exclusive"),
    **same_name("mx", "add sub=subtract mul=multiply div=divide pow=power maximum minimum atan2=arctan2", "a, b"),
    **same_name("mx", "neg=negative abs square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan sinh cosh tanh"),
    **same_name("mx", "asin=arcsin acos=arccos atan=arctan erf sigmoid"),
    **same_name("nn", "softplus relu elu gelu"),
    # Documented as max(alpha * x, x), which is the catalogue's function up to alpha = 1.
    "leaky_relu": Row("nn.leaky_relu(x, alpha)", "alpha <= 1"),
    "clip": Row("mx.clip(x, min, max)"),
    "where": Row("mx.where(condition, a, b)"),
    "matmul": Row(
        "mx.matmul(mx.swapaxes(a, -1, -2) if transpose_a else a, mx.swapaxes(b, -1, -2) if transpose_b else b)"
    ),
    "einsum": Row("mx.einsum(equation, *xs)"),
    "solve": Row(f"mx.linalg.solve(a, b, {ON_CPU})"),
    "inv": Row(f"mx.linalg.inv(x, {ON_CPU})"),
    "softmax": Row("mx.softmax(x, axis)"),
    "log_softmax": Row("nn.log_softmax(x, axis)", "x.size > 0"),
    "sparse_softmax_cross_entropy": indexing("nn.losses.cross_entropy(logits, labels)", "logits.size > 0"),
    "layer_norm": Row("mx.fast.layer_norm(x, scale, offset, epsilon)"),
    "conv2d": Row(
        "mx.conv2d(x, filter.transpose(3, 0, 1, 2), tuple(strides), 0, tuple(dilations))",
        "padding == 'valid' and x.dtype != mx.float64",
    ),
    "max_pool": Row("nn.MaxPool2d(tuple(window), tuple(strides))(x)", "padding == 'valid' and x.size > 0"),
    "avg_pool": Row("nn.AvgPool2d(tuple(window), tuple(strides))(x)", "padding == 'valid'"),
}


def tensor(data: Any, dtype: str) -> Native:
    held = np.array(data, "float32" if dtype == "bfloat16" else dtype)
    return mx.array(held, dtype=mx.bool_ if dtype == "bool" else getattr(mx, dtype))


def to_numpy(t: Native) -> Any:
    t = t.astype(mx.float32) if t.dtype == mx.bfloat16 else t
    mx.eval(t)  # An error inside the buffer protocol would abort the process.
    return np.array(t)


def view(t: Native, layout: str) -> Native:
    if layout == "transposed":
        return mx.contiguous(t.T).T
    if layout == "strided":
        return mx.stack([t, mx.ones_like(t)], -1)[..., 0]
    for axis in range(t.ndim):
        first = t[(slice(None),) * axis + (slice(1),)]
        if mx.all(t == first):
            t = mx.broadcast_to(first, t.shape)
    return t


def vjp(f: Function, xs: list[Native], dys: list[Native], again: bool = False) -> tuple[list[Native], list[Native]]:
    ys = []

    def floats(*args: Native) -> list[Native]:
        ys.extend(f(*args))
        return [y for y, dy in zip(ys, dys) if dy is not None]

    return ys, list(mx.vjp(floats, xs, [dy for dy in dys if dy is not None])[1])


def create(device: str) -> Framework:
    if device == "cuda" and not mx.is_available(mx.gpu):
        raise CannotStart("--device cuda was asked for, but MLX sees no GPU")
    return Framework(
        name="mlx",
        version=mx.__version__,
        preamble=f"{PREAMBLE}mx.set_default_device(mx.{'cpu' if device == 'cpu' else 'gpu'})\n",
        rows=ROWS,
        tensor=tensor,
        to_numpy=to_numpy,
        vjp=vjp,
        view=view,
        has_mutable_tensors=True,
        accuracy="float32",  # Its float64 kernels go through float32 for exp, sin, erf and more.
        traits={"unsafe_memory": True},
    )
