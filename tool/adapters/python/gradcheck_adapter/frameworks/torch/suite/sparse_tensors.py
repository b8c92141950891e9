"""The functions of sparse tensors that PyTorch's tables lack. Arguments are named as in those."""

from collections.abc import Callable
from typing import Any

import torch


def _plain(name: str) -> Callable[..., Any]:
    owner, _, member = name.rpartition(".")
    function = getattr({"torch": torch, "torch.sparse": torch.sparse, "torch.Tensor": torch.Tensor}[owner], member)

    def call(**given: Any) -> Any:
        return function(*[given.pop(f"arg{k}") for k in range(len(given)) if f"arg{k}" in given], **given)

    return call


def _compressed(arg0: torch.Tensor, arg1: torch.Tensor) -> torch.Tensor:
    """The pattern of the first, with values that are computed."""
    by_rows = arg0.layout in (torch.sparse_csr, torch.sparse_bsr)
    indices = (arg0.crow_indices(), arg0.col_indices()) if by_rows else (arg0.ccol_indices(), arg0.row_indices())
    return torch.sparse_compressed_tensor(*indices, arg1 * arg0.detach().values(), arg0.shape, layout=arg0.layout)


def _coo(arg0: torch.Tensor, arg1: torch.Tensor) -> torch.Tensor:
    return torch.sparse_coo_tensor(arg0._indices(), arg1 * arg0._values(), arg0.shape)


_NAMES = """torch.sparse.sum torch.sparse.softmax torch.sparse.log_softmax torch.sparse.addmm torch.smm torch.hspmm
    torch.sspaddmm torch.Tensor.coalesce torch.Tensor.values torch.Tensor.to_dense torch.Tensor.sparse_mask
    torch.Tensor.to_sparse_coo torch.Tensor.to_sparse_csr torch.Tensor.to_sparse_csc torch.Tensor.to_sparse_bsr
    torch.Tensor.to_sparse_bsc"""

GRADCHECK_OPS = {
    **{name: _plain(name) for name in _NAMES.split()},
    "torch.sparse.spdiags": lambda arg0, offsets, shape: torch.sparse.spdiags(arg0, torch.tensor(offsets), shape),
    "torch.sparse_coo_tensor": _coo,
    "torch.sparse_compressed_tensor": _compressed,
}
