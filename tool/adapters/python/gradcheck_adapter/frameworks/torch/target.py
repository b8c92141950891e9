"""PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from gradcheck_adapter.errors import CannotStart
from gradcheck_adapter.framework import ALL_DTYPES, Framework, Function, Native, Row, same_name, same_padding

from . import tools
from .as_made import as_made
from .embeddings import HeldEmbeddings
from .freeing import frees_storage
from .owned import TorchOwned
from .prose import PHRASES
from .sparse import TorchPattern
from .triton import interpreter as triton_interpreter
from .wide import Mode, TorchWidener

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
FULL_SEGMENTS = "len(segment_ids) == 0 or segment_ids.min() < 0 or torch.bincount(segment_ids).all()"
IMAGE = "x.permute(0, 3, 1, 2)"
TO_NHWC = ".permute(0, 2, 3, 1)"
HAS_PIXELS = "all(x.shape[1:])"
FILTER_PADS = same_padding("filter.shape[:2]", "dilations")
WINDOW_PADS = same_padding("window")
# With strides, `same` must be given as one number for both ends.
CONV_PADDING = f"padding if strides == [1, 1] else [n // 2 for n in {FILTER_PADS}]"


def coo(shape: str, prefix: str = "") -> str:
    return f"torch.sparse_coo_tensor({prefix}indices.T, {prefix}values, {shape}, check_invariants=True)"


def scatter_extreme(mode: str) -> Row:
    return Row(f"x.index_reduce(0, indices[:, 0], updates, '{mode}')", "indices.dim() == 2 and indices.shape[1] == 1")


def unsorted_segment(mode: str, empty: str) -> Row:
    start = f"x.new_full((num_segments, *x.shape[1:]), {empty})"
    return Row(f"{start}.index_reduce(0, segment_ids, x, '{mode}', include_self=False)", needs=PLAIN_IDS)


def segment(mode: str, agrees: str = "True") -> Row:
    return Row(
        f"torch.segment_reduce(x, '{mode}', lengths=torch.bincount(segment_ids))",
        takes="len(segment_ids) > 0",
        agrees=agrees,
    )


def convolution(weight: str, groups: str) -> Row:
    return Row(
        f"F.conv2d({IMAGE}, {weight}, None, strides, {CONV_PADDING}, dilations, {groups}){TO_NHWC}",
        f"strides == [1, 1] or all(n % 2 == 0 for n in {FILTER_PADS})",
        takes=f"{HAS_PIXELS} and filter.numel() > 0",
    )


def pooling(name: str, options: str = "") -> Row:
    # With a stride, ceil_mode stands for one more pixel of padding at the far end.
    return Row(
        f"F.{name}({IMAGE}, window, strides, [n // 2 for n in {WINDOW_PADS}], ceil_mode=padding == 'same'{options}){TO_NHWC}",
        f"all(n % 2 == 0 or s > 1 for n, s in zip({WINDOW_PADS}, strides))",
        takes=HAS_PIXELS,
    )


def reduction(name: str) -> Row:
    # An empty `dim` means all axes here, and none in the catalogue.
    return Row(f"torch.{name}(x, list(range(x.dim())) if axes is None else axes, keepdims)", agrees="axes != []")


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
    "embedding": Row("F.embedding(indices, weights)", "padding_idx is None", takes="weights.dim() == 2"),
    "embedding_bag": Row("F.embedding_bag(indices, weights, offsets, mode=mode)"),
    "boolean_mask": Row("x[mask]"),
    "top_k": Row("tuple(torch.topk(x, k))"),
    "sort": Row("torch.sort(x, axis).values"),
    "unsorted_segment_sum": Row(
        "x.new_zeros((num_segments, *x.shape[1:])).index_add(0, segment_ids, x)", needs=PLAIN_IDS
    ),
    "unsorted_segment_mean": unsorted_segment("mean", "0"),
    "unsorted_segment_prod": unsorted_segment("prod", "1"),
    "unsorted_segment_max": unsorted_segment("amax", "-torch.inf"),
    "unsorted_segment_min": unsorted_segment("amin", "torch.inf"),
    "segment_sum": segment("sum"),
    "segment_mean": segment("mean", FULL_SEGMENTS),
    "segment_max": segment("max", FULL_SEGMENTS),
    "sparse_dense_add": Row(f"dense + {coo('dense.shape')}"),
    "sparse_add": Row(
        f"(lambda s: (s.indices().T, s.values()))(({coo('shape', 'a_')} + {coo('shape', 'b_')}).coalesce())"
    ),
    "sparse_dense_matmul": Row(
        f"torch.sparse.mm({coo('shape')}.t() if adjoint_a else {coo('shape')}, b.T if adjoint_b else b)"
    ),
    "sparse_reduce_sum": Row(f"torch.sparse.sum({coo('shape')}, axes).to_dense()", "not keepdims", agrees="axes != []"),
    "sparse_softmax": Row(
        f"torch.sparse.softmax({coo('shape')}, -1).values()", agrees="indices.tolist() == sorted(indices.tolist())"
    ),
    "reshape": Row("torch.reshape(x, shape)"),
    "transpose": Row("torch.permute(x, tuple(reversed(range(x.dim()))) if perm is None else perm)"),
    "expand_dims": Row("torch.unsqueeze(x, axis)"),
    "squeeze": Row("torch.squeeze(x) if axes is None else torch.squeeze(x, axes)"),
    "broadcast_to": Row("torch.broadcast_to(x, shape)"),
    "tile": Row("torch.tile(x, reps)"),
    "reverse": Row("torch.flip(x, list(range(x.dim())) if axes is None else axes)"),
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
    "strided_slice": Row("x[tuple(map(slice, begin, end, strides))]", takes="all(s >= 0 for s in strides)"),
    "pad": Row(
        "F.pad(x, [n for pair in reversed(paddings) for n in pair], value=value) if mode == 'constant'"
        " else F.pad(x[None], [n for pair in reversed(paddings) for n in pair], mode)[0]",
        takes="mode == 'constant' or (mode == 'reflect' and 1 <= x.dim() <= 3 and x.numel() > 0)",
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
    "gelu_tanh": Row("F.gelu(x, approximate='tanh')"),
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
        "F.cross_entropy(logits.movedim(-1, 1) if logits.dim() > 2 else logits, labels, reduction='none')",
        "not (labels == -100).any()",
    ),
    "layer_norm": Row("F.layer_norm(x, x.shape[-1:], scale, offset, epsilon)"),
    "conv2d": convolution("filter.permute(3, 2, 0, 1)", "1"),
    "depthwise_conv2d": convolution("filter.flatten(2).permute(2, 0, 1)[:, None]", "x.shape[3]"),
    "max_pool": pooling("max_pool2d"),
    "avg_pool": pooling("avg_pool2d", ", count_include_pad=False"),
    "resize_bilinear": Row(
        f"F.interpolate({IMAGE}, size, mode='bilinear', align_corners=align_corners){TO_NHWC}",
        "align_corners != half_pixel_centers",
        takes=HAS_PIXELS,
    ),
}


def tensor(data: Any, dtype: str) -> Native:
    t, kind = torch.from_numpy(np.array(data)), getattr(torch, dtype)
    return t if t.dtype is kind and DEVICE == "cpu" else t.to(DEVICE, kind)


def to_numpy(t: Native) -> Any:
    if (
        type(t) is torch.Tensor
        and t.layout is torch.strided
        and t.dtype is not torch.bfloat16
        and not t._is_zerotensor()
        and t.data_ptr()
    ):
        return t.numpy(force=True)
    with torch._C.DisableTorchFunctionSubclass():
        t = torch.as_tensor(t).detach().to_dense()
        if type(t) is not torch.Tensor:
            wrapper, t = t, torch.empty(t.shape, dtype=t.dtype)
            t.copy_(wrapper)
    if t.numel() and not t._is_zerotensor() and not t.untyped_storage().nbytes():
        raise RuntimeError("the tensor's storage has been freed")
    t = t.cpu()
    t = torch.zeros(t.shape, dtype=t.dtype) if t._is_zerotensor() else t
    return (t.float() if t.dtype == torch.bfloat16 else t).resolve_conj().resolve_neg().numpy()


def view(t: Native, layout: str) -> Native:
    if layout == "transposed":
        flipped = list(reversed(range(t.dim())))
        return t.permute(flipped).contiguous().permute(flipped)
    if layout == "strided":
        return t.new_ones((*t.shape, 2))[..., 0].copy_(t)
    for axis in range(t.dim()):
        if torch.equal(t, t.narrow(axis, 0, 1).expand(t.shape)):
            kept = t[tuple(slice(1) if a == axis or t.stride(a) == 0 else slice(None) for a in range(t.dim()))]
            t = kept.clone().expand(t.shape)
    return t


def vjp(
    f: Function, xs: list[Native], dys: list[Native], again: bool = False, earlier: Any = None
) -> tuple[list[Native], list[Native]]:
    def by_grad(outputs: Any, upstream: Any, keep: bool) -> Any:
        return torch.autograd.grad(outputs, xs, upstream, keep or again, again, allow_unused=True)

    def by_backward(outputs: Any, upstream: Any, keep: bool) -> Any:
        for x in xs:
            x.grad = None
        torch.autograd.backward(outputs, upstream, keep)
        return [x.grad for x in xs]

    def run(backward: Function) -> tuple[list[Native], list[Native]]:
        ys = f(*[x.requires_grad_() for x in xs])
        found = [None] * len(xs)
        for given in [earlier, dys] if earlier else [dys]:
            pairs = [(y, dy) for y, dy in zip(ys, given) if dy is not None and getattr(y, "requires_grad", False)]
            found = backward(*zip(*pairs), given is earlier) if pairs else found
        return ys, [g.to_dense() if again and g is not None else g for g in found]

    def runs(backward: Function) -> Any:
        try:
            return run(backward)
        except RuntimeError:
            return None

    # A reentrant checkpoint runs under backward() alone, and keeps its parameters out of the graph.
    try:
        ys, found = run(by_grad)
    except RuntimeError:
        if again or runs(by_grad):
            raise
        is_hidden = True
    else:
        is_hidden = not again and any(g is None and isinstance(x, torch.nn.Parameter) for x, g in zip(xs, found))
    return run(by_backward) if is_hidden else (ys, found)


def pullback(f: Function, xs: list[Native]) -> tuple[list[Native], Function]:
    inputs = tuple([x.requires_grad_() for x in xs])
    ys, engine = f(*inputs), torch.autograd.Variable._execution_engine

    def back(dys: list[Native]) -> Any:
        pairs = [(y, dy) for y, dy in zip(ys, dys) if dy is not None and getattr(y, "requires_grad", False)]
        if not pairs:
            return [None] * len(xs)
        outputs, upstream = zip(*pairs)
        # What torch.autograd.grad calls, after checks that take as long as a small op.
        return engine.run_backward(
            outputs, upstream, True, False, inputs, allow_unreachable=True, accumulate_grad=False
        )

    return ys, back


def seed(number: int) -> None:
    (torch.default_generator if DEVICE == "cpu" else torch).manual_seed(number)


def draws_random(f: Function) -> bool:
    tags: set[Any] = set()

    class Watcher(Mode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            tags.update(op.tags)
            return op(*args, **(kwargs or {}))

    with Watcher():
        f()
    return torch.Tag.nondeterministic_seeded in tags


def constant_outputs(f: Function, xs: list[Native]) -> list[int]:
    return [k for k, y in enumerate(f(*[x.requires_grad_() for x in xs])) if not y.requires_grad]


def follows_write(f: Function, x: Native) -> bool:
    copy = x.requires_grad_().clone()
    watched = copy.sparse_holders = [(copy, copy.grad_fn)]  # The sparse tensors that hold it join these.
    try:
        f(copy)
    finally:
        del copy.sparse_holders
    return any(tensor.grad_fn is not history for tensor, history in watched)


def sparse_parts(gradient: Native) -> tuple[Native, Native, list[int]] | None:
    if not gradient.is_sparse or gradient.sparse_dim() != 1:
        return None
    return gradient._indices()[0], gradient._values(), list(gradient.shape)


def tables() -> Any:
    from .audit.tables import Tables

    return Tables()


def create(device: str) -> Framework:
    if device == "cuda" and not torch.cuda.is_available():
        raise CannotStart("--device cuda was asked for, but PyTorch sees no GPU")
    triton_interpreter.use_in_worker(torch.cuda.is_available())
    # The first backward call imports much of torch, which belongs to start-up and not to a case's time.
    vjp(lambda x: [x * x], [torch.ones(1)], [torch.ones(1)])
    return describe(device)


def describe(device: str) -> Framework:
    global DEVICE
    DEVICE = device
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
        pattern=TorchPattern,
        vjp=vjp,
        pullback=pullback,
        adopt=torch.from_numpy if device == "cpu" else None,
        view=view,
        sparse_parts=sparse_parts,
        row_dtypes=tuple(dtype for dtype in ALL_DTYPES if dtype != "int32"),
        has_mutable_tensors=True,
        owned=TorchOwned,
        widener=TorchWidener,
        holding=HeldEmbeddings,
        seed=seed,
        draws_random=draws_random,
        constant_outputs=constant_outputs,
        follows_write=follows_write,
        frees_storage=frees_storage,
        as_made=as_made,
        tools=tools.TOOLS,
        phrases=PHRASES,
        seconds_to_batch=0,
        script_lines=triton_interpreter.script_lines,
        tables=tables,
    )
