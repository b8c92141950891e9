"""MLX."""

from __future__ import annotations

from typing import Any

import mlx.core as mx
import numpy as np

from gradcheck_adapter.errors import CannotStart
from gradcheck_adapter.framework import Framework, Function, Native, Row, same_name, same_padding

from . import tools
from .owned import MlxOwned
from .prose import PHRASES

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


def convolution(weight: str, groups: str) -> Row:
    pads = same_padding("filter.shape[:2]", "dilations")
    ends = f"([n // 2 for n in {pads}], [n - n // 2 for n in {pads}])"
    return Row(
        f"mx.conv_general(x, {weight}, strides, {ends}, dilations, groups={groups})",
        takes="x.dtype != mx.float64 and filter.size > 0",
    )


def pooling(name: str, agrees: str = "True") -> Row:
    pads = same_padding("window")
    call = f"nn.{name}(tuple(window), tuple(strides), tuple(n // 2 for n in {pads}))(x)"
    return Row(call, f"all(n % 2 == 0 for n in {pads})", takes="x.size > 0", agrees=agrees)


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
    "reverse": Row(
        "x[tuple(slice(None, None, -1 if axes is None or a in axes or a - x.ndim in axes else 1) for a in range(x.ndim))]",
        "all(-x.ndim <= a < x.ndim for a in axes or [])",
    ),
    "roll": Row("mx.roll(x, shift, axis)"),
    "concat": Row("mx.concatenate(xs, axis)"),
    "stack": Row("mx.stack(xs, axis)"),
    "split": Row("mx.split(x, np.cumsum(sizes)[:-1].tolist(), axis)"),
    "slice": Row(
        "x[tuple(slice(b, None if n < 0 else b + n) for b, n in zip(begin, size))]",
        "min(begin, default=0) >= 0",
        takes="x.ndim > 0",
        large=("clamp",),
    ),
    "strided_slice": Row("x[tuple(map(slice, begin, end, strides))]", takes="x.ndim > 0"),
    "pad": Row(
        "mx.pad(x, list(map(tuple, paddings)), constant_values=value)", "mode == 'constant'", takes="x.ndim > 0"
    ),
    **same_name("mx", "reduce_sum=sum reduce_mean=mean reduce_prod=prod", "x, axes, keepdims"),
    # The maximum of an empty array is refused, whatever the axes.
    "logsumexp": Row("mx.logsumexp(x, axes, keepdims)", takes="x.size > 0"),
    "reduce_max": Row("mx.max(x, axes, keepdims)", takes="x.size > 0"),
    "reduce_min": Row("mx.min(x, axes, keepdims)", takes="x.size > 0"),
    **same_name("mx", "cumsum cumprod", "x, axis, reverse=reverse, inclusive=not exclusive"),
    **same_name("mx", "add sub=subtract mul=multiply div=divide pow=power maximum minimum atan2=arctan2", "a, b"),
    **same_name("mx", "neg=negative abs square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan sinh cosh tanh"),
    **same_name("mx", "asin=arcsin acos=arccos atan=arctan erf sigmoid"),
    **same_name("nn", "softplus relu elu gelu gelu_tanh=gelu_approx"),
    # Documented as max(alpha * x, x), which is the catalogue's function up to alpha = 1.
    "leaky_relu": Row("nn.leaky_relu(x, alpha)", agrees="alpha <= 1"),
    "squared_difference": Row("nn.losses.mse_loss(a, b, 'none')", takes="a.shape == b.shape"),
    "clip": Row("mx.clip(x, min, max)"),
    "where": Row("mx.where(condition, a, b)"),
    "matmul": Row(
        "mx.matmul(mx.swapaxes(a, -1, -2) if transpose_a else a, mx.swapaxes(b, -1, -2) if transpose_b else b)"
    ),
    "einsum": Row("mx.einsum(equation, *xs)"),
    "solve": Row(f"mx.linalg.solve(a, b, {ON_CPU})"),
    "inv": Row(f"mx.linalg.inv(x, {ON_CPU})"),
    "softmax": Row("mx.softmax(x, axis)"),
    "log_softmax": Row("nn.log_softmax(x, axis)", takes="x.size > 0"),
    "sparse_softmax_cross_entropy": indexing("nn.losses.cross_entropy(logits, labels)", "logits.size > 0"),
    "layer_norm": Row("mx.fast.layer_norm(x, scale, offset, epsilon)"),
    "conv2d": convolution("filter.transpose(3, 0, 1, 2)", "1"),
    "depthwise_conv2d": convolution("filter.flatten(2).transpose(2, 0, 1)[..., None]", "x.shape[3]"),
    "max_pool": pooling("MaxPool2d"),
    # It counts the padding, and the catalogue's does not.
    "avg_pool": pooling("AvgPool2d", f"not any({same_padding('window')})"),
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
        t = mx.stack([t, mx.ones_like(t)], -1)[..., 0]
        mx.eval(t)  # An op that throws would leave it without values.
        return t
    for axis in range(t.ndim):
        first = t[(slice(None),) * axis + (slice(1),)]
        if mx.all(t == first):
            t = mx.broadcast_to(first, t.shape)
    return t


def vjp(
    f: Function, xs: list[Native], dys: list[Native], again: bool = False, earlier: Any = None
) -> tuple[list[Native], list[Native]]:
    ys = []

    def floats(*args: Native) -> list[Native]:
        ys.extend(f(*args))
        return [y for y, dy in zip(ys, dys) if dy is not None]

    return ys, list(mx.vjp(floats, xs, [dy for dy in dys if dy is not None])[1])


def seed(number: int) -> None:
    mx.random.seed(number)


def create(device: str) -> Framework:
    if device == "cuda" and not mx.is_available(mx.gpu):
        raise CannotStart("--device cuda was asked for, but MLX sees no GPU")
    return describe(device)


def describe(device: str) -> Framework:
    return Framework(
        name="mlx",
        version=mx.__version__,
        preamble=f"{PREAMBLE}mx.set_default_device(mx.{'cpu' if device == 'cpu' else 'gpu'})\n",
        rows=ROWS,
        tensor=tensor,
        to_numpy=to_numpy,
        vjp=vjp,
        tools=tools.TOOLS,
        phrases=PHRASES,
        complex_dtypes=("complex64",),
        view=view,
        has_mutable_tensors=True,
        accuracy="float32",  # Its float64 kernels go through float32 for exp, sin, erf and more.
        owned=MlxOwned,
        seed=seed,
        ways=("interleaved", "alias"),  # It keeps no graph to go back over a second time.
        traits={"unsafe_memory": True},
    )
