"""Times whole calls of gradcheck.assert_grads beside whole calls of torch.autograd.gradcheck, in one process."""

from __future__ import annotations

import json
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gradcheck
import torch
from torch_side import workload

SPEED = Path(__file__).resolve().parents[2] / "corpora/speed"
ROUNDS = 7


def best_in_turns(sides: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """In ms. The sides take turns, since a shared machine's speed drifts."""
    for side in sides.values():
        side()  # The first call in a process also starts the engine, or imports more of torch.
    rounds = [[min(timeit.repeat(side, number=1, repeat=repeats)) for side in sides.values()] for _ in range(ROUNDS)]
    return {name: min(times) * 1e3 for name, times in zip(sides, zip(*rounds))}


def measure(spec: dict[str, Any], is_small: bool) -> dict[str, float]:
    function, inputs = workload(spec)
    narrow = [x.detach().float().requires_grad_() for x in inputs]
    sides: dict[str, Callable[[], Any]] = {
        "default": partial(torch.autograd.gradcheck, function, inputs),
        "fast": partial(torch.autograd.gradcheck, function, inputs, fast_mode=True),
        "ours": partial(gradcheck.assert_grads, function, *inputs),
        "float32": partial(gradcheck.assert_grads, function, *narrow),
    }
    if not is_small:
        del sides["default"]  # It would take hours.
    return best_in_turns(sides, 20 if is_small else 3)


def main() -> None:
    torch.manual_seed(0)
    heads = ["default", "fast", "ours", "float32"]
    print("\nA user's own ops, in ms: whole calls of torch.autograd.gradcheck in its two modes, and of assert_grads")
    print(f"{'workload':<21}" + "".join(f"{head:>9}" for head in heads))
    rows = []
    for name in ("own_small", "own_layer"):
        for spec in map(json.loads, (SPEED / f"{name}.jsonl").read_text().splitlines()):
            rows.append(row := measure(spec, name == "own_small"))
            print(
                f"{spec['name']:<21}" + "".join(f"{row[h]:>9.2f}" if h in row else f"{'-':>9}" for h in heads),
                flush=True,
            )
    for title, over in [
        ("speed over the default mode", "default"),
        ("speed over the fast mode", "fast"),
        ("time in float32 over float64", "float32"),
    ]:
        ratios = [row[over] / row["ours"] for row in rows if over in row]
        print(f"geometric mean, {title}: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
