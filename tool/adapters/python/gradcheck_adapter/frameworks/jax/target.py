"""JAX."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradcheck_adapter.errors import CannotStart
from gradcheck_adapter.framework import Framework, Function, Native, Row, same_name

from . import tools
from .prose import PHRASES
from .replays import Replays
from .sparse import JaxPattern
from .wide import JaxWidener

PREAMBLE = """
import numpy as np
import jax
import jax.numpy as jnp
jax.config.update('jax_default_matmul_precision', 'highest')
"""

COORDINATES = "tuple(jnp.unstack(indices, axis=-1))"
HAS_COORDINATES = "indices.shape[-1] > 0"
AXES = "None if axes is None else tuple(axes)"
NHWC = "dimension_numbers=('NHWC', 'HWIO', 'NHWC')"


def indexing(call: str, large: str, needs: str = "True") -> Row:
    return Row(call, needs, negative=("wrap",), large=(large,))


def segment(name: str, count: str = "num_segments", takes: str = "True", agrees: str = "True") -> Row:
    call = f"jax.ops.segment_{name}(x, segment_ids, {count})"
    flat = "segment_ids.ndim == 1"
    return Row(call, negative=("drop",), large=("drop",), takes=f"{flat} and {takes}", agrees=f"{flat} and {agrees}")


def reduction(name: str) -> Row:
    return Row(f"{name}(x, axis={AXES}, keepdims=keepdims)")


SORTED = "indices_are_sorted=True"

ROWS = {
    "gather": indexing("jnp.take(x, indices, axis)", "drop", "batch_dims == 0"),
    "gather_nd": indexing(f"x[{COORDINATES}]", "clamp", f"batch_dims == 0 and {HAS_COORDINATES}"),
    "scatter_nd": indexing(f"jnp.zeros(shape, updates.dtype).at[{COORDINATES}].add(updates)", "drop", HAS_COORDINATES),
    **{
        f"tensor_scatter_{ours}": indexing(f"x.at[{COORDINATES}].{theirs}(updates)", "drop", HAS_COORDINATES)
        for ours, theirs in [("add", "add"), ("update", "set"), ("max", "max"), ("min", "min")]
    },
    "take_along_axis": indexing("jnp.take_along_axis(x, indices, axis)", "drop"),
    "embedding": indexing("jnp.take(weights, indices, 0)", "drop", "padding_idx is None"),
    "boolean_mask": Row("x[mask]"),
    "top_k": Row("jax.lax.top_k(x, k)"),
    "sort": Row("jnp.sort(x, axis)"),
    **{f"unsorted_segment_{name}": segment(name) for name in ("sum", "prod", "max", "min")},
    "segment_sum": segment("sum", SORTED, "len(segment_ids) > 0", "(segment_ids >= 0).all()"),
    # An empty segment holds -inf here, and 0 in the catalogue.
    "segment_max": segment(
        "max", SORTED, "len(segment_ids) > 0", "(segment_ids >= 0).all() and np.bincount(segment_ids).all()"
    ),
    "reshape": Row("jnp.reshape(x, shape)"),
    "transpose": Row("jnp.transpose(x, perm)"),
    "expand_dims": Row("jnp.expand_dims(x, axis)"),
    "squeeze": Row(f"jnp.squeeze(x, {AXES})"),
    "broadcast_to": Row("jnp.broadcast_to(x, shape)"),
    "tile": Row("jnp.tile(x, reps)"),
    "reverse": Row(f"jnp.flip(x, {AXES})"),
    "roll": Row("jnp.roll(x, shift, axis)"),
    "concat": Row("jnp.concatenate(xs, axis)"),
    "stack": Row("jnp.stack(xs, axis)"),
    "split": Row("jnp.split(x, np.cumsum(sizes)[:-1].tolist(), axis)"),
    "unstack": Row("jnp.unstack(x, axis=axis)"),
    "slice": Row("jax.lax.slice(x, begin, [d if n < 0 else b + n for b, n, d in zip(begin, size, x.shape)])"),
    "strided_slice": Row("x[tuple(map(slice, begin, end, strides))]"),
    "pad": Row(
        "jnp.pad(x, paddings, mode, **({'constant_values': value} if mode == 'constant' else {}))", takes="x.ndim > 0"
    ),
    **{f"reduce_{name}": reduction(f"jnp.{name}") for name in ("sum", "mean", "prod", "max", "min")},
    "logsumexp": reduction("jax.nn.logsumexp"),
    **{
        name: Row(
            f"jax.lax.{name}(x, axis, reverse=True) if reverse else jnp.{name}(x, axis)",
            "not exclusive",
            takes="axis >= 0 or not reverse",
        )
        for name in ("cumsum", "cumprod")
    },
    **same_name("jnp", "add sub=subtract mul=multiply div=divide pow=power maximum minimum atan2=arctan2", "a, b"),
    **same_name("jnp", "neg=negative abs square sqrt reciprocal exp expm1 log log1p sin cos tan sinh cosh tanh"),
    **same_name("jnp", "asin=arcsin acos=arccos atan=arctan"),
    **same_name("jax.lax", "rsqrt erf"),
    **same_name("jax.nn", "sigmoid softplus relu elu"),
    "gelu": Row("jax.nn.gelu(x, approximate=False)"),
    "gelu_tanh": Row("jax.nn.gelu(x, approximate=True)"),
    "leaky_relu": Row("jax.nn.leaky_relu(x, alpha)"),
    "clip": Row("jnp.clip(x, min, max)"),
    "where": Row("jnp.where(condition, a, b)"),
    "matmul": Row("jnp.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)"),
    "einsum": Row("jnp.einsum(equation, *xs)"),
    "solve": Row("jnp.linalg.solve(a, b)"),
    **same_name("jnp.linalg", "inv det"),
    "softmax": Row("jax.nn.softmax(x, axis)"),
    "log_softmax": Row("jax.nn.log_softmax(x, axis)"),
    "conv2d": Row(f"jax.lax.conv_general_dilated(x, filter, strides, padding.upper(), rhs_dilation=dilations, {NHWC})"),
    "depthwise_conv2d": Row(
        "jax.lax.conv_general_dilated(x, filter.reshape(*filter.shape[:2], 1, -1), strides, padding.upper(),"
        f" rhs_dilation=dilations, {NHWC}, feature_group_count=x.shape[3])",
        takes="filter.size > 0",
    ),
    "max_pool": Row(
        "jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, *window, 1), (1, *strides, 1), padding.upper())"
    ),
    "resize_bilinear": Row(
        "jax.image.resize(x, (x.shape[0], *size, x.shape[3]), 'bilinear', antialias=False)",
        "half_pixel_centers and not align_corners",
    ),
}


def tensor(data: Any, dtype: str) -> Native:
    return jax.device_put(np.array(data, jnp.dtype(dtype)))


def to_numpy(t: Native) -> Any:
    return np.asarray(t, np.float32 if getattr(t, "dtype", None) == jnp.bfloat16 else None)


def pullback(f: Function, xs: list[Native]) -> tuple[list[Native], Function]:
    ys, back = jax.vjp(f, *xs)

    def cotangent(y: Native, dy: Native) -> Native:
        if dy is not None:
            return dy.conj() if jnp.iscomplexobj(dy) else dy
        return jnp.zeros_like(y) if jnp.issubdtype(y.dtype, jnp.inexact) else np.zeros(y.shape, jax.dtypes.float0)

    return ys, lambda dys: [g.conj() if jnp.iscomplexobj(g) else g for g in back(list(map(cotangent, ys, dys)))]


def vjp(
    f: Function, xs: list[Native], dys: list[Native], again: bool = False, earlier: Any = None
) -> tuple[list[Native], list[Native]]:
    def zeros(y: Native) -> Native:
        return jnp.zeros_like(y) if jnp.issubdtype(y.dtype, jnp.inexact) else np.zeros(y.shape, jax.dtypes.float0)

    # JAX's complex cotangents are the conjugates of the slopes along the real and the imaginary part.
    def conjugate(value: Native) -> Native:
        return value.conj() if jnp.iscomplexobj(value) else value

    ys, pullback = jax.vjp(f, *xs)
    for given in [earlier, dys] if earlier else [dys]:
        found = pullback([zeros(y) if dy is None else conjugate(dy) for y, dy in zip(ys, given)])
    return ys, [conjugate(gradient) for gradient in found]


def as_made(originals: dict[str, Native]) -> Function | None:
    """A weak type yields to the dtype of what it meets."""
    from jax._src.lax.lax import _convert_element_type

    weak = {name: x.dtype for name, x in originals.items() if getattr(x, "weak_type", False)}

    def dress(inputs: dict[str, Native], relaid: Any) -> dict[str, Native]:
        names = [name for name, dtype in weak.items() if name in inputs and inputs[name].dtype == dtype]
        return {name: _convert_element_type(inputs[name], weak[name], weak_type=True) for name in names}

    return dress if weak else None


def create(device: str) -> Framework:
    jax.config.update("jax_platforms", device)
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:
        raise CannotStart(f"--device {device} was asked for, but JAX sees no GPU: {error}") from error
    return describe(device)


def describe(device: str) -> Framework:
    by_environment = bool(jax.config.jax_enable_x64)
    return Framework(
        name="jax",
        version=jax.__version__,
        preamble=f"{PREAMBLE}jax.config.update('jax_platforms', {device!r})\n",
        rows=ROWS,
        tensor=tensor,
        to_numpy=to_numpy,
        pattern=JaxPattern,
        vjp=vjp,
        pullback=pullback,
        as_made=as_made,
        replays=Replays,
        widener=JaxWidener if hasattr(jax, "make_user_context") else None,
        tools=tools.TOOLS,
        phrases=PHRASES,
        setting=lambda is_wide: f"jax.config.update('jax_enable_x64', {is_wide or by_environment})",
        is_wide=lambda: bool(jax.config.jax_enable_x64),
        traits={"prefers_float32": True},
    )
