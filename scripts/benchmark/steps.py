"""Times `check_step` beside one step of the same model, in one process and on ranks, and tries how small an error shows."""

from __future__ import annotations

import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import gradcheck
import torch
import torch.distributed as dist
from step_models import Transformer, spread, step_of
from torch.distributed.device_mesh import init_device_mesh

ROWS, TOKENS = 4, 128
ERROR = 0.05


def transformer() -> Any:
    torch.manual_seed(0)
    return Transformer(words=4096, width=384, head=64, depth=4, length=TOKENS)


def compare(title: str, step: Callable[[], Any], model: Any) -> None:
    def one_step() -> None:
        model.zero_grad()
        step()

    bare = sorted(timeit.repeat(one_step, number=1, repeat=7))[3]
    start = time.perf_counter()
    gradcheck.assert_step(step, model)
    seconds = time.perf_counter() - start
    if not dist.is_initialized() or dist.get_rank() == 0:
        size = sum(parameter.numel() for parameter in model.parameters()) / 1e6
        print(
            f"{title}, {size:.1f}M parameters: step {bare:.3f} s, check {seconds:.1f} s, {seconds / bare:.0f}x",
            flush=True,
        )


def on_one_rank(rank: int, count: int, store: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=count)
    mesh = init_device_mesh("cpu", (count // 2, 2), mesh_dim_names=("data", "tensor"))
    model = spread(transformer(), mesh)
    compare(f"{count} ranks, FSDP2 over tensor parallelism", step_of(model, ROWS, mesh["data"].get_local_rank()), model)
    dist.destroy_process_group()


def times() -> None:
    model = transformer()
    compare("one process", step_of(model, ROWS), model)
    for count in (2, 4):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(on_one_rank, (count, f"{folder}/store"), count)


def errors(every: int) -> None:
    """A key's bias has no gradient but for rounding, since a softmax ignores a shift."""
    model = transformer()
    step, missed = step_of(model, ROWS), []
    chosen = [(name, parameter) for name, parameter in model.named_parameters() if not name.endswith("key.bias")][
        ::every
    ]
    for name, parameter in chosen:

        def spoiled(parameter: Any = parameter) -> Any:
            loss = step()
            parameter.grad *= 1 + ERROR
            return loss

        start = time.perf_counter()
        named = [finding.input for finding in gradcheck.check_step(spoiled, model).findings]
        print(f"{name:40}{time.perf_counter() - start:5.1f} s  {' '.join(map(str, named))}", flush=True)
        if named != [name]:
            missed.append(name)
    print(
        f"an error of {ERROR:.0%} in one tensor is found and named in {len(chosen) - len(missed)} of {len(chosen)}",
        *missed,
    )


if __name__ == "__main__":
    errors(int(sys.argv[1])) if sys.argv[1:] else times()
