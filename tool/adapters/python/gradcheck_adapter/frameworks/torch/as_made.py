"""Gives a call's tensors the form that they had in the user's own call."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.errors import let_through
from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.run.passes import Tensors

SMALL_STORAGE = 1 << 16  # Elements. What lies around a tensor is copied only from one that is small beside it.


def is_wrapper(tensor: Native) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def takes_any_values(wrapper: Native) -> bool:
    """One that quantises or masks them does not, and some cannot be copied at all."""
    try:
        values = torch.linspace(0.3, 0.9, wrapper.numel(), device=wrapper.device).to(wrapper.dtype).view(wrapper.shape)
        refilled = wrapper.detach().to(wrapper.dtype, copy=True).copy_(values)
        return bool(torch.equal(torch.empty_like(values).copy_(refilled), values))
    except Exception as error:
        let_through(error)
        return False


def is_ordinary(tensor: Native) -> bool:
    """Whether a fresh copy has the same form."""
    return (
        type(tensor) is torch.Tensor
        and not (vars(tensor) or tensor.is_conj() or tensor.is_neg())
        and tensor.stride() == torch.empty(tensor.shape, device="meta").stride()
        and tensor.untyped_storage().nbytes() == tensor.nbytes
    )


def blank_storage(original: Native, dtype: Any) -> Native:
    whole = torch.empty(0, dtype=original.dtype, device=original.device).set_(original.untyped_storage())
    if len(whole) <= max(SMALL_STORAGE, 4 * original.numel()):
        return whole.to(dtype, copy=True)
    return torch.empty(len(whole), dtype=dtype, device=original.device)


def in_storage(storage: Native, values: Native, original: Native) -> Native:
    laid = storage.new_empty(0).set_(
        storage.untyped_storage(), original.storage_offset(), original.shape, original.stride()
    )
    laid = laid.conj() if original.is_conj() else laid
    laid = laid._neg_view() if original.is_neg() else laid
    once = tuple(slice(1) if stride == 0 else slice(None) for stride in original.stride())
    laid[once].copy_(values[once])
    return laid.detach()


def holds(laid: Native, values: Native) -> bool:
    return bool(torch.equal(laid, values) or torch.allclose(laid, values, 0, 0, equal_nan=True))


def of_its_class(values: Native, original: Native) -> Native:
    if type(original) is not torch.Tensor:
        values = torch.Tensor._make_subclass(type(original), values)
    values.__dict__.update(vars(original))
    return values


def laid_out(inputs: Tensors, originals: Tensors) -> Tensors:
    """Elements that share memory can do so only while their values agree: at the checked point, and not near it."""
    groups: dict[tuple[int, Any], list[str]] = {}
    for name in inputs:
        groups.setdefault((originals[name].untyped_storage()._cdata, inputs[name].dtype), []).append(name)
    laid: Tensors = {}
    for (_, dtype), names in groups.items():
        storage = blank_storage(originals[names[0]], dtype)
        group = {name: in_storage(storage, inputs[name], originals[name]) for name in names}
        if all(holds(group[name], inputs[name]) for name in names):
            laid.update(group)
        elif len(names) == 1:
            laid[names[0]] = inputs[names[0]]
        else:
            for name in names:
                laid.update(laid_out({name: inputs[name]}, originals))
    return laid


def as_made(originals: Tensors) -> Function | None:
    wrappers = {name: tensor.detach() for name, tensor in originals.items() if is_wrapper(tensor)}
    with torch._C.DisableTorchFunctionSubclass():
        memories = [tensor.untyped_storage()._cdata for name, tensor in originals.items() if name not in wrappers]
        own = {name: tensor for name, tensor in originals.items() if name not in wrappers}
        strided = {
            name: plain
            for (name, tensor), memory in zip(own.items(), memories)
            if not is_ordinary(plain := tensor.detach()) or memories.count(memory) > 1
        }
    classed = {name: tensor for name, tensor in own.items() if type(tensor) is not torch.Tensor or vars(tensor)}

    def dress(inputs: Tensors, relaid: Any) -> Tensors:
        names = [name for name in strided if name in inputs and name not in relaid]
        dressed = laid_out({name: inputs[name] for name in names if inputs[name].shape == strided[name].shape}, strided)
        for name in classed.keys() & inputs.keys():
            dressed[name] = of_its_class(dressed.get(name, inputs[name]), classed[name])
        for name in wrappers.keys() & inputs.keys():
            dressed[name] = wrappers[name].to(inputs[name].dtype, copy=True).copy_(inputs[name])
        return dressed

    return dress if strided or classed or wrappers else None
