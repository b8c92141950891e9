"""The arrays and matrices of `scipy.sparse`. Repro scripts contain the source of this class."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.patterns import NotFiniteOutside, Pattern
from gradcheck_adapter.wire.tensors import Array


class SciPyPattern(Pattern):
    formats = ("coo", "csr", "csc", "bsr")

    @staticmethod
    def is_sparse(value: Any) -> bool:
        module = sys.modules.get("scipy.sparse")
        return module is not None and bool(module.issparse(value))

    @classmethod
    def of(cls, tensor: Native) -> tuple[SciPyPattern, Native]:
        if tensor.format in cls.formats[1:] and tensor.ndim == 2:
            block, values = getattr(tensor, "blocksize", ()), tensor.data[: tensor.indptr[-1]]
            others = tensor.indices[: len(values)].copy()
            pattern = cls.from_compressed(tensor.format, tensor.shape, tensor.indptr.copy(), others, block)
        else:
            coo = tensor.tocoo()
            indices = np.stack(getattr(coo, "coords", None) or (coo.row, coo.col), -1)
            pattern, values = cls("coo", tensor.shape, indices, coalesced=coo.has_canonical_format), coo.data
        pattern.original = tensor
        return pattern, values

    def lack(self) -> str | None:
        import importlib.util

        if not importlib.util.find_spec("scipy"):
            return "a sparse array needs SciPy, which this Python lacks"
        is_plain = self.width == len(self.shape) > 0 and (self.format == "coo" or self.width == 2)
        return None if is_plain else "SciPy's sparse arrays have no batch or dense axes"

    def holding(self, values: Native) -> Native:
        import scipy.sparse  # type: ignore[import-untyped]

        is_matrix = isinstance(self.original, scipy.sparse.spmatrix)
        kind = getattr(scipy.sparse, f"{self.format}_{'matrix' if is_matrix else 'array'}")
        if self.format == "coo":
            tensor = kind((values, tuple(self.indices.T.copy())), shape=self.shape)
            tensor.has_canonical_format = self.coalesced
        else:
            order, starts, others = self.compressed()
            tensor = kind((values if order is None else values[order], others.copy(), starts.copy()), shape=self.shape)
        if self.format != "coo" and not tensor.has_canonical_format:
            tensor.data = tensor.data.copy()  # SciPy tidies such a one in place, which is no write to its array.
        return tensor if self.original is None else tensor.asformat(self.original.format)

    def read(self, gradient: Native) -> Native:
        """One that has the shape of the stored values is theirs already, and the engine sees any other wrong shape."""
        if not self.is_sparse(gradient):
            whole = np.asarray(gradient)
            if whole.shape != self.shape:
                return whole
            values = whole.flat[self.keys()]
        elif gradient.shape != self.shape:
            raise ValueError(f"the gradient of {self.name} has the shape {gradient.shape}, and not {self.shape}")
        else:
            other, whole = self.of(gradient)
            values = whole
            if matching := self.matching(other):
                sums = np.zeros(matching[1], whole.dtype)
                np.add.at(sums, matching[0], whole.reshape(-1))
                values = sums[matching[2]]
        if not np.isfinite(whole).all() and np.isfinite(values).all():
            raise NotFiniteOutside(self.name)
        return values.reshape(self.value_shape)

    @classmethod
    def as_array(cls, result: Native) -> tuple[Native, Any]:
        pattern, values = cls.of(result)
        places, shape = cls.places_in_array(pattern.coordinates(), result.shape, np.arange)
        array = np.zeros(math.prod(shape), values.dtype)
        np.add.at(array, places.reshape(-1), values.reshape(-1))
        if shape == result.shape:
            return array.reshape(shape), None
        return array, lambda: np.bincount(places.reshape(-1), minlength=cls.BINS) > 0

    @classmethod
    def upstream(cls, result: Native, dy: Any) -> Native:
        """A dense array, unless the result is too large for that."""
        if not cls.is_sparse(result) or dy is None or dy.shape == result.shape:
            return dy
        tidy = result.tocoo(copy=True)
        tidy.sum_duplicates()
        tidy.data = dy[cls.places_in_array(cls.of(tidy)[0].coordinates(), result.shape, np.arange)[0][:, 0]]
        return tidy.asformat(result.format)

    @classmethod
    def gradient_for(cls, pattern: Any, gradient: Native) -> Native:
        if pattern is not None:
            return pattern.read(gradient)
        return gradient.toarray() if cls.is_sparse(gradient) else gradient

    @staticmethod
    def within(array: Native, stored: Array) -> Native:
        return np.where(stored, array, 0)

    @classmethod
    def binned(cls, dense: Native) -> Native:
        return np.pad(np.ravel(dense), (0, -dense.size % cls.BINS)).reshape(-1, cls.BINS).sum(0)
