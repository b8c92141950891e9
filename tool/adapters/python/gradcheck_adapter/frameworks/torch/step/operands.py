"""What an op of the dispatcher does with its tensors, and where their values lie."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from gradcheck_adapter.framework import Native

COLLECTIVE_SPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
# Their schemas do not say that they return views.
UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "set_", "resize_"}
UNFILLED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
BOOKKEEPING = {"wait_tensor", "_wrap_tensor_autograd", "record_stream", "is_pinned", "is_same_size", "is_set_to"}
# Nor do they say that these are written to.
UNMARKED_WRITES = {"running_mean", "running_var"}
COLLECTIVE_OUTPUTS = {"tensors", "output", "outputs", "output_tensor", "output_tensors", "output_lists"}


class Role(NamedTuple):
    name: str
    computes: bool  # False if it neither reads nor writes values.
    is_collective: bool
    is_seeded: bool
    written: tuple[tuple[int, str], ...]  # The positions and names of arguments.


@functools.cache
def role_of(op: Any) -> Role:
    name = op.overloadpacket.__name__
    is_idle = op.is_view or torch.Tag.inplace_view in op.tags or op.namespace in ("prim", "profiler")
    computes = not is_idle and name not in UNMARKED_VIEWS | UNFILLED | BOOKKEEPING
    unmarked = COLLECTIVE_OUTPUTS if op.namespace == "c10d" and name != "send" else UNMARKED_WRITES
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(op._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write)
        or (argument.name in unmarked and not name.endswith("backward"))
    )
    is_collective = computes and op.namespace in COLLECTIVE_SPACES
    return Role(name, computes, is_collective, torch.Tag.nondeterministic_seeded in op.tags, written)


def tensors_in(value: Any) -> list[Native]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, (list, tuple)) else []


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return (tuple if isinstance(value, tuple) else list)(mapped(item, change) for item in value)
    return change(value)


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Native]:
    return tensors_in([args[k] if k < len(args) else kwargs.get(name) for k, name in role_of(op).written])


def argument_of(op: Any, args: Any, kwargs: dict[str, Any], name: str) -> Any:
    for position, argument in enumerate(op._schema.arguments):
        if argument.name == name:
            return args[position] if position < len(args) else kwargs.get(name, argument.default_value)
    return None


def components_of(tensor: Native) -> list[Native]:
    """The dense tensors that hold it. Its values come last."""
    if tensor.layout is torch.strided:
        return [tensor]
    if tensor.layout is torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]


def assembler_of(sparse: Native) -> Callable[[list[Native]], Native]:
    """Makes a tensor like this one of other components."""
    shape, layout = sparse.shape, sparse.layout
    if layout is not torch.sparse_coo:
        return lambda parts: torch.sparse_compressed_tensor(
            *parts, shape, layout=layout, device=parts[-1].device, check_invariants=False
        )
    is_coalesced = sparse.is_coalesced()
    return lambda parts: torch.sparse_coo_tensor(*parts, shape, is_coalesced=is_coalesced, check_invariants=False)


def over_storage(storage: Any, dtype: Any, *geometry: Any) -> Native:
    """A write through it counts as none for autograd."""
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


@contextlib.contextmanager
def wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile `wrapper` gets the calls, with the original first. A copy of the name that outlives this is plain."""
    plain, is_own, is_on = getattr(owner, name), name in vars(owner), True
    kept = vars(owner).get(name)

    @functools.wraps(plain)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(plain, *args, **kwargs) if is_on else plain(*args, **kwargs)

    setattr(owner, name, wrapped)
    try:
        yield
    finally:
        is_on = False
        if vars(owner).get(name) is wrapped:
            setattr(owner, name, kept) if is_own else delattr(owner, name)


def on_resize(forget: Callable[[Any], None]) -> contextlib.AbstractContextManager[None]:
    """FSDP frees the parameters that it has gathered by resizing their storage, which is no op of the dispatcher."""

    def resize(plain: Any, storage: Any, size: int) -> Any:
        if size == 0 or storage.nbytes() == 0:
            forget(storage)
        return plain(storage, size)

    return wrapping(torch.UntypedStorage, "resize_", resize)
