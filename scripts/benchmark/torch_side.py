"""Runs torch.autograd.gradcheck on each line of standard input, and prints what it took as JSON."""

from __future__ import annotations

import json
import resource
import runpy
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

OWN_OPS = runpy.run_path(str(Path(__file__).resolve().parents[2] / "corpora/speed/own_ops.py"))


def workload(spec: dict[str, Any]) -> tuple[Callable[..., Any], list[Any]]:
    """The same native calls as the torch target makes."""
    shapes = {name: tensor["shape"] for name, tensor in spec["inputs"].items()}
    floats = [shape for name, shape in shapes.items() if "dtype" not in spec["inputs"][name]]
    inputs = [torch.empty(shape, dtype=torch.float64).uniform_(-2, 2).requires_grad_() for shape in floats]
    if spec["op"] == "gather":
        indices = torch.randint(shapes["x"][0], shapes["indices"])
        return lambda x: torch.index_select(x, 0, indices), inputs
    if spec["op"] == "unsorted_segment_sum":
        count = spec["attrs"]["num_segments"]
        ids = torch.randint(count, shapes["segment_ids"])
        return lambda x: x.new_zeros((count, *x.shape[1:])).index_add(0, ids, x), inputs
    functions: dict[str, Callable[..., Any]] = {
        **OWN_OPS,
        "matmul": torch.matmul,
        "softmax": lambda x: torch.softmax(x, -1),
        "conv2d": lambda x, f: F.conv2d(x.permute(0, 3, 1, 2), f.permute(3, 2, 0, 1)).permute(0, 2, 3, 1),
    }
    return functions[spec["op"]], inputs


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(spec: dict[str, Any], fast_mode: bool, repeats: int) -> None:
    # Its lazy imports belong to start-up, which is left out.
    torch.autograd.gradcheck(torch.sin, torch.ones(2, dtype=torch.float64, requires_grad=True), fast_mode=fast_mode)
    at_rest = peak_megabytes()

    def check() -> None:
        function, inputs = workload(spec)
        torch.autograd.gradcheck(function, inputs, fast_mode=fast_mode)

    seconds = timeit.repeat(check, number=1, repeat=1)
    megabytes = peak_megabytes() - at_rest
    seconds += timeit.repeat(check, number=1, repeat=repeats - 1)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in a worker.
    function, inputs = workload(spec)
    plain = [x.detach() for x in inputs]
    dy = torch.ones_like(function(*plain))
    bare = [
        min(timeit.repeat(call, timer=time.perf_counter, number=1, repeat=max(3, repeats) if fast_mode else 200))
        for call in (lambda: function(*plain), lambda: torch.autograd.grad(function(*inputs), inputs, dy))
    ]
    torch.set_num_threads(threads)
    print(json.dumps({"seconds": min(seconds), "megabytes": megabytes, "bare": bare}))


if __name__ == "__main__":
    for line in sys.stdin:
        measure(json.loads(line), sys.argv[1] == "fast", int(sys.argv[2]))
