"""Times the check of a product with a large sparse matrix, beside one forward and backward pass."""

from __future__ import annotations

import resource
import subprocess
import sys
import time
from pathlib import Path

import gradcheck
import torch

SIDE, ENTRIES, WIDTH = 100_000, 1_000_000, 8


def peak_of_children() -> int:
    """In kB, without the memory that they share with this process. The engine is one, and is still running."""
    pids = Path("/proc/thread-self/children").read_text().split()
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    signs = {"VmHWM:": 1, "RssShmem:": -1}
    return sum(signs[words[0]] * int(words[1]) for words in map(str.split, lines) if words[0] in signs)


def by_entries(matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    """As graph libraries do it. The backward pass of torch's own COO product makes the whole matrix dense."""
    rows, columns = matrix.indices()
    return torch.zeros_like(dense).index_add(0, rows, matrix.values()[:, None] * dense[columns])


def measure(layout: str, dtype: str) -> None:
    torch.manual_seed(0)
    values, dense = (torch.randn(size, dtype=getattr(torch, dtype)) for size in (ENTRIES, (SIDE, WIDTH)))
    matrix = torch.sparse_coo_tensor(torch.randint(SIDE, (2, ENTRIES)), values, (SIDE, SIDE)).coalesce()
    matrix = (matrix.to_sparse_csr() if layout == "csr" else matrix).requires_grad_()
    product = torch.sparse.mm if layout == "csr" else by_entries
    start = time.perf_counter()
    product(matrix, dense.requires_grad_()).sum().backward()
    bare, start = time.perf_counter() - start, time.perf_counter()
    gradcheck.assert_grads(product, matrix, dense)
    seconds = time.perf_counter() - start
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + peak_of_children()) / 1024
    print(f"{layout} {dtype}: both passes {bare:.2f} s, check {seconds:.1f} s, {megabytes:.0f} MB with the engine")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    for chosen in () if sys.argv[1:] else [(a, b) for a in ("coo", "csr") for b in ("float64", "float32")]:
        subprocess.run([sys.executable, "-W", "ignore", __file__, *chosen], check=True)  # Each has a peak of its own.
