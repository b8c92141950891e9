"""TensorFlow."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from gradcheck_adapter.errors import CannotStart
from gradcheck_adapter.framework import Framework, Function, Native, Row, same_name

from . import tools
from .owned import TensorFlowOwned
from .prose import PHRASES
from .sparse import TensorFlowPattern
from .wide import TensorFlowWidener

PREAMBLE = """
import numpy as np
import tensorflow as tf
tf.config.experimental.enable_tensor_float_32_execution(False)
"""

CANONICAL = "indices.numpy().tolist() == sorted(map(list, set(map(tuple, indices.numpy().tolist()))))"
# A SparseTensor's indices are its maker's duty. Ops that merely pass them on touch no other element.
UNCHECKED = "undefined"


def sparse(shape: str, prefix: str = "") -> str:
    return f"tf.SparseTensor(tf.cast({prefix}indices, tf.int64), {prefix}values, {shape})"


def sparse_row(call: str, needs: str = "True", policy: str = "unspecified", agrees: str = "True") -> Row:
    return Row(call, needs, negative=(policy,), large=(policy,), agrees=agrees)


ROWS = {
    "gather": Row("tf.gather(x, indices, axis=axis, batch_dims=batch_dims)"),
    "gather_nd": Row(
        "tf.gather_nd(x, indices, batch_dims=batch_dims)", takes="all(x.shape) or not all(indices.shape[:-1])"
    ),
    "scatter_nd": Row(
        "tf.scatter_nd(indices, updates, tf.constant(shape, indices.dtype))",
        takes="all(shape) or not all(indices.shape)",
    ),
    **{
        f"tensor_scatter_{name}": Row(
            f"tf.tensor_scatter_nd_{name}(x, indices, updates)", takes="all(x.shape) or not all(indices.shape)"
        )
        for name in ("add", "update", "max", "min")
    },
    "take_along_axis": Row("tf.experimental.numpy.take_along_axis(x, indices, axis)", negative=("wrap",)),
    "embedding": Row("tf.nn.embedding_lookup(weights, indices)", "padding_idx is None"),
    "boolean_mask": Row("tf.boolean_mask(x, mask)", takes="mask.ndim > 0"),
    "top_k": Row("tuple(tf.math.top_k(x, k))"),
    "sort": Row("tf.sort(x, axis)"),
    **{
        f"unsorted_segment_{name}": Row(f"tf.math.unsorted_segment_{name}(x, segment_ids, num_segments)")
        for name in ("sum", "mean", "sqrt_n", "prod", "max", "min")
    },
    **same_name("tf.math", "segment_sum segment_mean segment_max", "x, segment_ids"),
    **{
        f"sparse_segment_{name}": Row(f"tf.sparse.segment_{name}(x, indices, segment_ids)")
        for name in ("sum", "mean", "sqrt_n")
    },
    # Validation would also demand sorted indices; bounds are checked without it.
    "sparse_to_dense": sparse_row(
        "tf.raw_ops.SparseToDense(sparse_indices=indices, output_shape=tf.constant(shape, indices.dtype),"
        " sparse_values=values, default_value=default_value, validate_indices=False)"
    ),
    "sparse_dense_add": sparse_row(f"tf.sparse.add({sparse('dense.shape')}, dense)"),
    # The rest are documented for indices in row-major order, without repeats.
    "sparse_add": sparse_row(
        f"(lambda s: (s.indices, s.values))(tf.sparse.add({sparse('shape', 'a_')}, {sparse('shape', 'b_')}))",
        f"all({CANONICAL} for indices in (a_indices, b_indices))",
        UNCHECKED,
    ),
    "sparse_dense_matmul": sparse_row(f"tf.sparse.sparse_dense_matmul({sparse('shape')}, b, adjoint_a, adjoint_b)"),
    "sparse_dense_mul": sparse_row(f"({sparse('dense.shape')} * dense).values"),
    "sparse_reduce_sum": sparse_row(
        f"tf.sparse.reduce_sum({sparse('shape')}, axes, keepdims)", policy=UNCHECKED, agrees="axes != []"
    ),
    "sparse_softmax": sparse_row(
        f"tf.sparse.softmax({sparse('shape')}).values", f"len(shape) > 1 and {CANONICAL}", UNCHECKED
    ),
    "reshape": Row("tf.reshape(x, shape)"),
    "transpose": Row("tf.transpose(x, perm)"),
    "expand_dims": Row("tf.expand_dims(x, axis)"),
    # An empty list means all axes here, and none in the catalogue.
    "squeeze": Row("tf.squeeze(x, axes)", agrees="axes != []"),
    "broadcast_to": Row("tf.broadcast_to(x, tf.constant(shape, tf.int32))"),
    "tile": Row("tf.tile(x, tf.constant(reps, tf.int32))"),
    "reverse": Row("tf.reverse(x, tf.constant(list(range(x.ndim)) if axes is None else axes, tf.int32))"),
    "roll": Row("tf.roll(x, shift, axis)"),
    "concat": Row("tf.concat(xs, axis)"),
    "stack": Row("tf.stack(xs, axis)"),
    "split": Row("tf.split(x, sizes, axis)"),
    "unstack": Row("tf.unstack(x, axis=axis)"),
    "slice": Row("tf.slice(x, tf.constant(begin, tf.int64), tf.constant(size, tf.int64))"),
    "strided_slice": Row("x[tuple(map(slice, begin, end, strides))]"),
    "pad": Row(
        "tf.pad(x, np.array(paddings, np.int32).reshape(-1, 2), mode, value)", takes="mode != 'reflect' or all(x.shape)"
    ),
    **same_name(
        "tf", "reduce_sum reduce_mean reduce_prod reduce_max reduce_min logsumexp=reduce_logsumexp", "x, axes, keepdims"
    ),
    **same_name("tf.math", "cumsum cumprod", "x, axis, exclusive, reverse"),
    **same_name(
        "tf.math", "add sub=subtract mul=multiply div=divide pow maximum minimum squared_difference atan2", "a, b"
    ),
    **same_name(
        "tf.math", "neg=negative abs square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan"
    ),
    **same_name("tf.math", "sinh cosh tanh erf sigmoid softplus"),
    **same_name("tf.nn", "relu elu"),
    "gelu": Row("tf.nn.gelu(x, approximate=False)"),
    "gelu_tanh": Row("tf.nn.gelu(x, approximate=True)"),
    "leaky_relu": Row("tf.nn.leaky_relu(x, alpha)", accuracy="float32"),  # `alpha` is a float32 attribute.
    "clip": Row("tf.clip_by_value(x, min, max)"),
    "where": Row("tf.where(condition, a, b)"),
    "matmul": Row("tf.linalg.matmul(a, b, transpose_a, transpose_b)"),
    "einsum": Row("tf.einsum(equation, *xs)"),
    "solve": Row("tf.linalg.solve(a, b)"),
    **same_name("tf.linalg", "inv det"),
    **same_name("tf.nn", "softmax log_softmax", "x, axis"),
    "sparse_softmax_cross_entropy": Row("tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)"),
    "conv2d": Row("tf.nn.conv2d(x, filter, strides, padding.upper(), dilations=dilations)", takes="all(filter.shape)"),
    "depthwise_conv2d": Row(
        "tf.nn.depthwise_conv2d(x, filter, [1, *strides, 1], padding.upper(), dilations=dilations)",
        takes="all(filter.shape) and strides[0] == strides[1] and [1, 1] in (strides, dilations)",
        agrees="[1, 1] in (strides, dilations)",
    ),
    **same_name("tf.nn", "max_pool=max_pool2d avg_pool=avg_pool2d", "x, window, strides, padding.upper()"),
    "resize_bilinear": Row(
        "tf.raw_ops.ResizeBilinear(images=x, size=size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)"
    ),
}


def tensor(data: Any, dtype: str) -> Native:
    return tf.constant(np.array(data, tf.as_dtype(dtype).as_numpy_dtype))


def to_numpy(t: Native) -> Any:
    t = tf.convert_to_tensor(t)
    return np.asarray(t, np.float32 if t.dtype == tf.bfloat16 else None)


def vjp(
    f: Function, xs: list[Native], dys: list[Native], again: bool = False, earlier: Any = None
) -> tuple[list[Native], list[Native]]:
    with tf.GradientTape(persistent=bool(earlier)) as tape:
        tape.watch(xs)
        ys = f(*xs)
    for given in [earlier, dys] if earlier else [dys]:
        pairs = [(y, dy) for y, dy in zip(ys, given) if dy is not None]
        found = tape.gradient([y for y, _ in pairs], xs, [dy for _, dy in pairs])
    return ys, [tf.convert_to_tensor(g) if again and g is not None else g for g in found]


def pullback(f: Function, xs: list[Native]) -> tuple[list[Native], Function]:
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(xs)
        ys = f(*xs)

    def back(dys: list[Native]) -> Any:
        pairs = [(y, dy) for y, dy in zip(ys, dys) if dy is not None]
        return tape.gradient([y for y, _ in pairs], xs, [dy for _, dy in pairs])

    return ys, back


def seed(number: int) -> None:
    tf.random.set_seed(number)
    tf.random.get_global_generator().reset_from_seed(number)


def needs_no_seed(f: Function, outputs: list[Native]) -> bool:
    """Seeding empties the cache of kernels, which makes a call a hundred times slower."""

    def next_draws() -> tuple[float, list[int]]:
        return float(tf.random.uniform([])), tf.random.get_global_generator().state.numpy().tolist()

    draws = next_draws()
    repeats = all(to_numpy(a).tobytes() == to_numpy(b).tobytes() for a, b in zip(f(), outputs))
    seed(0)
    return repeats and draws == next_draws()


def constant_outputs(f: Function, xs: list[Native]) -> list[int]:
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(xs)
        ys = f(*xs)
    floats = [(k, y) for k, y in enumerate(ys) if y.dtype.is_floating or y.dtype.is_complex]
    return [k for k, y in floats if all(g is None for g in tape.gradient(y, xs))]


def sparse_parts(gradient: Native) -> tuple[Native, Native, list[int]] | None:
    if not isinstance(gradient, tf.IndexedSlices) or gradient.dense_shape is None:
        return None
    return gradient.indices, gradient.values, np.asarray(gradient.dense_shape).tolist()


def create(device: str) -> Framework:
    if device == "cuda" and not tf.config.list_physical_devices("GPU"):
        raise CannotStart("--device cuda was asked for, but TensorFlow sees no GPU")
    return describe(device)


def describe(device: str) -> Framework:
    rows = ROWS
    if device == "cuda":
        # On a GPU, a bad index is documented to give zeros or to be ignored.
        rows = {
            name: dataclasses.replace(r, negative=(*r.negative, "drop"), large=(*r.large, "drop"))
            for name, r in ROWS.items()
        }
    return Framework(
        name="tensorflow",
        version=tf.__version__,
        preamble=PREAMBLE + ("tf.config.set_visible_devices([], 'GPU')\n" if device == "cpu" else ""),
        rows=rows,
        tensor=tensor,
        to_numpy=to_numpy,
        pattern=TensorFlowPattern,
        vjp=vjp,
        pullback=pullback,
        widener=TensorFlowWidener,
        tools=tools.TOOLS,
        phrases=PHRASES,
        sparse_parts=sparse_parts,
        owned=TensorFlowOwned,
        seed=seed,
        needs_no_seed=needs_no_seed,
        constant_outputs=constant_outputs,
        counts_positionals=True,
    )
