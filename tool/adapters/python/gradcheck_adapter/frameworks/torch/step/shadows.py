"""A float64 shadow for the storage of each narrow tensor. The program keeps its own tensors and dtypes, which DDP's
buckets and FSDP's buffers rely on, and they hold the shadows' values, rounded."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from gradcheck_adapter.framework import Native

from ..wide import WIDER
from .operands import assembler_of, components_of, over_storage


def fills_its_storage(tensor: Native) -> bool:
    if tensor.storage_offset() or tensor.untyped_storage().nbytes() != tensor.numel() * tensor.element_size():
        return False
    return tensor.is_contiguous() or bool(torch.ops.aten.is_non_overlapping_and_dense(tensor))


class Shadows:
    def __init__(self) -> None:
        self.by_storage: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()
        # Code that reads memory itself, such as NumPy or a kernel, sees the narrow values. Skewing those by a rounding
        # shows how much depends on them.
        self.skews = False
        self.looks_for_strays = False  # For such code's writes.
        self.has_strays = False

    def forget(self, storage: Any) -> None:
        self.by_storage.pop(storage, None)

    def rounded(self, wide: Native, dtype: Any) -> Native:
        if self.skews and wide.is_floating_point():  # Whole numbers may be labels.
            wide = torch.addcmul(wide, wide, wide.frac().nan_to_num_().ne_(0), value=torch.finfo(dtype).eps).where(
                wide.isfinite(), wide
            )
        elif self.skews:
            wide = wide * (1 + torch.finfo(dtype).eps)
        return wide.to(dtype)

    def view(self, narrow: Native, creates: bool = False) -> Native | None:
        """The shadow of a dense tensor."""
        storage, real = narrow.untyped_storage(), narrow.dtype.to_real()
        shadow, dtype = self.by_storage.get(storage, (None, None))
        if dtype is not real or shadow.nbytes() < storage.nbytes() // real.itemsize * 8:
            if not creates and dtype is not real:
                return None
            whole = over_storage(storage, real).double()
            if dtype is real:  # The storage has grown.
                whole[: shadow.nbytes() // 8] = over_storage(shadow, torch.float64)
            shadow = whole.untyped_storage()
            self.by_storage[storage] = shadow, real
        wide = over_storage(shadow, WIDER[narrow.dtype], narrow.storage_offset(), narrow.shape, narrow.stride())
        wide = wide.conj() if narrow.is_conj() else wide
        return wide._neg_view() if narrow.is_neg() else wide

    def wide(self, tensor: Native, is_written: bool = False) -> Native:
        if tensor.dtype not in WIDER:
            return tensor
        if tensor.layout is not torch.strided:
            *pattern, values = components_of(tensor)
            return assembler_of(tensor)([*pattern, self.wide(values)])
        wide = self.view(tensor, creates=is_written)
        if wide is None:
            return tensor.to(WIDER[tensor.dtype])
        if self.looks_for_strays:
            self.take_strays(tensor, wide)
        return wide

    def take_strays(self, narrow: Native, wide: Native) -> None:
        """An entry is a stray if the shadow does not round to it."""
        for axis, stride in enumerate(narrow.stride()):
            if stride == 0 and narrow.shape[axis]:
                narrow, wide = narrow.narrow(axis, 0, 1), wide.narrow(axis, 0, 1)
        plain = wide.to(narrow.dtype)
        if torch.equal(plain, narrow):
            return
        strays = (plain != narrow) & (self.rounded(wide, narrow.dtype) != narrow) & ~(narrow.isnan() & wide.isnan())
        if strays.any():
            self.has_strays = True
            wide.copy_(wide.where(~strays, narrow))

    def narrow(self, wide: Native, dtype: Any) -> Native:
        """A new tensor, with `wide` as its shadow."""
        dtype = dtype.to_complex() if wide.is_complex() else dtype
        if wide.layout is not torch.strided:
            *pattern, values = (part.clone() for part in components_of(wide))
            return assembler_of(wide)([*pattern, self.narrow(values, dtype.to_real())])
        if not fills_its_storage(wide) or wide.is_conj() or wide.is_neg():
            wide = wide.clone()
        narrow = torch.empty_strided(wide.shape, wide.stride(), dtype=dtype, device=wide.device)
        narrow.copy_(self.rounded(wide, dtype) if self.skews else wide)
        self.by_storage[narrow.untyped_storage()] = wide.untyped_storage(), dtype.to_real()
        return narrow

    def show(self, narrow: Native, wide: Native) -> None:
        """After a write to `wide`, which `self.wide(narrow, True)` gave."""
        if narrow.layout is not torch.strided:
            narrow.copy_(wide.to(narrow.dtype))
            return self.assign(components_of(narrow)[-1], components_of(wide)[-1])
        if narrow.shape != wide.shape:  # As an `out` argument is resized.
            return self.assign(narrow.resize_(wide.shape), wide.clone())
        narrow.copy_(self.rounded(wide, narrow.dtype) if self.skews else wide)

    def assign(self, narrow: Native, values: Native) -> None:
        wide = self.view(narrow, creates=True)
        assert wide is not None
        self.show(narrow, wide.copy_(values))

    def follow(self, tensor: Native) -> None:
        """After a write to the tensor itself."""
        values = components_of(tensor)[-1]
        wide = self.view(values) if values.dtype in WIDER else None
        if wide is None:
            self.forget(values.untyped_storage())
        else:
            wide.copy_(values)
