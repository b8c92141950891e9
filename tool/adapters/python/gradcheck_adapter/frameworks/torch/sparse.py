"""PyTorch's sparse tensors. They are built and read by two functions that are each other's gradient, so none of torch's
own formulas for that is held against an op. Repro scripts contain the source of these classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.patterns import NotFiniteOutside, Pattern
from gradcheck_adapter.wire.tensors import Array


class Assemble(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(values: Native, pattern: TorchPattern) -> Native:
        return pattern.build(values.detach())

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Native) -> None:
        context.pattern = inputs[1]
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, gradient: Native) -> Any:
        return None if gradient is None else Read.apply(gradient, context.pattern), None


class Read(Assemble):
    @staticmethod
    def forward(tensor: Native, pattern: TorchPattern) -> Native:
        return pattern.read(tensor.detach())

    @staticmethod
    def backward(context: Any, gradient: Native) -> Any:
        return None if gradient is None else Assemble.apply(gradient.contiguous(), context.pattern), None


class TorchPattern(Pattern):
    formats = ("coo", "csr", "csc", "bsr", "bsc")
    helpers = (Assemble, Read)

    @staticmethod
    def is_sparse(value: Any) -> bool:
        if not isinstance(value, torch.Tensor):
            return False
        return bool(value.is_nested or (value.layout is not torch.strided and "sparse" in str(value.layout)))

    @classmethod
    def of(cls, tensor: Native) -> tuple[TorchPattern, Native]:
        if tensor.is_nested or tensor.is_meta or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise NotImplementedError
        plain, format = tensor.detach(), str(tensor.layout)[-3:]
        if format == "coo":
            indices, values = plain._indices().clone().cpu().numpy().T, plain._values()
            pattern = cls(format, tensor.shape, indices, coalesced=plain.is_coalesced())
        else:
            by_rows, values = format.endswith("r"), plain.values()
            parts = (
                (plain.crow_indices(), plain.col_indices()) if by_rows else (plain.ccol_indices(), plain.row_indices())
            )
            starts, others = (part.clone().cpu().numpy() for part in parts)
            block = values.shape[others.ndim : others.ndim + 2] if format.startswith("b") else ()
            pattern = cls.from_compressed(format, tensor.shape, starts, others, block)
        return pattern, values.reshape(pattern.value_shape).detach().requires_grad_(tensor.requires_grad)

    def build(self, values: Native) -> Native:
        def index(array: Array) -> Native:
            return torch.from_numpy(array.copy()).to(values.device)

        if self.format == "coo":
            tensor = torch.sparse_coo_tensor(index(self.indices.T).long(), values, self.shape, check_invariants=False)
            return tensor._coalesced_(self.coalesced)
        order, starts, others = self.compressed()
        values = (values if order is None else values[index(order)]).reshape(others.shape + self.value_shape[1:])
        layout = getattr(torch, f"sparse_{self.format}")
        return torch.sparse_compressed_tensor(
            index(starts),
            index(others),
            values,
            self.shape,
            layout=layout,
            device=values.device,
            check_invariants=False,
        )

    def read(self, tensor: Native) -> Native:
        def index(array: Array) -> Native:
            return torch.from_numpy(array).to(tensor.device)

        if tensor.layout is torch.strided:
            whole = tensor[tuple(slice(1) if step == 0 else slice(None) for step in tensor.stride())]
            values = tensor.take(index(self.keys()))
        else:
            other, whole = TorchPattern.of(tensor)
            if (matching := self.matching(other)) is None:
                return whole.reshape(self.value_shape).clone()
            slots, count, own = matching
            values = whole.new_zeros(count).index_add_(0, index(slots), whole.reshape(-1))[index(own)]
        if not whole.isfinite().all() and values.isfinite().all():
            raise NotFiniteOutside(self.name)
        return values.reshape(self.value_shape)

    def holding(self, values: Native) -> Native:
        tensor = Assemble.apply(values, self) if values.requires_grad else self.build(values)
        vars(values).get("sparse_holders", []).append((tensor, tensor.grad_fn))
        return tensor

    def distinct(self) -> TorchPattern:
        """Without repeats, and for COO in order."""
        if self.format != "coo" and self.is_distinct():
            return self
        places = self.coordinates()
        keys = type(self)("coo", self.shape[: self.width], places).keys()
        firsts = slice(None) if (keys[1:] > keys[:-1]).all() else np.unique(keys, return_index=True)[1]
        return type(self)("coo", self.shape, places[firsts], coalesced=True)

    @classmethod
    def as_array(cls, result: Native) -> tuple[Native, Any]:
        if result.is_nested:
            return torch.cat([part.reshape(-1) for part in result.unbind()]), None
        pattern = cls.of(result)[0]
        if not (result.is_floating_point() or result.is_complex()):
            return cls.of(result)[1], None
        pattern = pattern.distinct()
        places, shape = cls.places_in_array(pattern.coordinates(), pattern.shape, np.arange)
        values = (Read.apply(result, pattern) if result.requires_grad else pattern.read(result)).reshape(-1)
        index = torch.from_numpy(places.reshape(-1)).to(values.device)
        array = values.new_zeros(math.prod(shape)).index_add(0, index, values).reshape(shape)
        return array, lambda: np.bincount(places.reshape(-1), minlength=math.prod(shape)).reshape(shape) > 0

    @staticmethod
    def within(array: Native, stored: Array) -> Native:
        return array.where(torch.from_numpy(np.asarray(stored)).to(array.device), 0)

    @classmethod
    def binned(cls, dense: Native) -> Native:
        return torch.nn.functional.pad(dense.reshape(-1), (0, -dense.numel() % cls.BINS)).reshape(-1, cls.BINS).sum(0)
