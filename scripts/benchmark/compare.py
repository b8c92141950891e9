"""The benchmark behind scripts/bench. Each time is the best of a few runs."""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import harness

ROOT = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))
REPEATS = 3
ROUNDS = 5


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    calls: tuple[int, int] = (0, 0)
    bare: Sequence[float] = ()  # The seconds of one forward call, and of one with its backward pass.


def output_of(command: list[Any], text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], input=text, text=True, capture_output=True, check=True)


def gradcheck(spec: str, *flags: str) -> list[Measured]:
    """The whole process."""
    command = [ROOT / "build/gradcheck", "check", "-", "--format", "json", "--timings", "--strict", *flags]
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        timings = json.loads(output_of(command, spec).stdout)["cases"][0]["timings"]
        times.append(time.perf_counter() - began)
    kilobytes = int(output_of(["/usr/bin/time", "-f", "%M", *command], spec).stderr.split()[-1])
    return [Measured(min(times), kilobytes / 1024, (timings["forward_calls"], timings["gradient_calls"]))]


def in_a_worker(specs: list[str], repeats: int, *flags: str) -> list[Measured]:
    """Without start-up: each case is repeated in one run, as torch's side is in one process."""
    command = [ROOT / "build/gradcheck", "check", "-", "--format", "json", "--timings", "--strict", *flags]
    cases = json.loads(output_of(command, "\n".join(spec for spec in specs for _ in range(repeats))).stdout)["cases"]
    runs = [
        Measured(timings["seconds"], 0, (timings["forward_calls"], timings["gradient_calls"]))
        for timings in (case["timings"] for case in cases)
    ]
    return [min(runs[k : k + repeats]) for k in range(0, len(runs), repeats)]


def torchs(python: str, specs: list[str], mode: str, repeats: int) -> list[Measured]:
    """Only the first of the specs gets a true figure for memory."""
    side = [python, Path(__file__).with_name("torch_side.py"), mode, repeats]
    return [Measured(**json.loads(line)) for line in output_of(side, "\n".join(specs)).stdout.splitlines()]


def in_turns(*sides: Callable[[], list[Measured]]) -> list[tuple[Measured, ...]]:
    """For each workload, the best of each side. They take turns, since a shared machine's speed drifts."""
    rounds = [[side() for side in sides] for _ in range(ROUNDS)]
    return list(zip(*([min(runs) for runs in zip(*of_side)] for of_side in zip(*rounds))))


def workloads(name: str) -> list[str]:
    return (ROOT / f"corpora/speed/{name}.jsonl").read_text().splitlines()


def floor(measured: Measured, bare: Sequence[float]) -> float:
    return sum(calls * seconds for calls, seconds in zip(measured.calls, bare))


def compare(python: str, name: str, *flags: str) -> None:
    is_full = name == "full"
    print(f"\n{name}.jsonl, against torch.autograd.gradcheck in its {'default' if is_full else 'fast'} mode")
    print(
        f"{'workload':<13}{'target':<9}{'torch ms':>10}{'torch MB':>10}{'ours ms':>10}{'ours MB':>9}{'ratio':>8}{'floor ms':>10}"
    )
    ratios: dict[str, list[float]] = {}
    for spec in workloads(name):
        sides = [
            partial(torchs, python, [spec], "default" if is_full else "fast", 1 if is_full else REPEATS),
            partial(gradcheck, spec, *flags),
            partial(in_a_worker, [spec], REPEATS, "--target", "torch", "--python", python, *flags),
        ]
        theirs, *on_targets = in_turns(*sides[: 3 if is_full else 2])[0]
        own_bare = [float(word) for word in output_of([ROOT / "build/kernel_time", CORES], spec).stdout.split()]
        for target, ours in zip(["builtin", "torch"], on_targets):
            ratios.setdefault(target, []).append(theirs.seconds / ours.seconds)
            print(
                f"{json.loads(spec)['name']:<13}{target:<9}{theirs.seconds * 1e3:>10.0f}{theirs.megabytes:>10.0f}"
                f"{ours.seconds * 1e3:>10.1f}{f'{ours.megabytes:.0f}' if target == 'builtin' else '-':>9}{ratios[target][-1]:>7.1f}x"
                f"{floor(ours, own_bare if target == 'builtin' else theirs.bare) * 1e3:>10.1f}",
                flush=True,
            )
    for target, values in ratios.items():
        print(f"geometric mean on {target}: {statistics.geometric_mean(values):.1f}x")


def own(python: str) -> None:
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "build/python")}
    subprocess.run([python, Path(__file__).with_name("whole_calls.py")], env=environment, check=True)


def scaling() -> None:
    print("\nTen times the work, in default mode on builtin")
    specs: dict[str, Any] = {
        "gather": lambda n: {
            "op": "gather",
            "inputs": {"x": {"shape": [5000 * n, 256]}, "indices": {"shape": [819 * n]}},
        },
        "softmax": lambda n: {"op": "softmax", "inputs": {"x": {"shape": [205 * n, 1000]}}},
        "10,000 cases": lambda n: small_cases(10000 * n),
    }
    for name, make in specs.items():
        small, large = (gradcheck_wall(json.dumps(make(n))) for n in (1, 10))
        print(
            f"{name:<13} time {large[0] / small[0]:.1f}x ({small[0] * 1e3:.0f} to {large[0] * 1e3:.0f} ms), memory {large[1] / small[1]:.1f}x"
        )


def gradcheck_wall(spec: str) -> tuple[float, float]:
    command = ["/usr/bin/time", "-f", "%M", ROOT / "build/gradcheck", "check", "-", "--strict"]
    runs = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        kilobytes = int(output_of(command, spec).stderr.split()[-1])
        runs.append((time.perf_counter() - began, kilobytes / 1024))
    return min(runs)


def small_cases(count: int) -> list[dict[str, Any]]:
    kinds: list[dict[str, Any]] = [
        {"op": "gather", "inputs": {"x": {"shape": [6, 4]}, "indices": {"shape": [5]}}},
        {"op": "softmax", "inputs": {"x": {"shape": [4, 6]}}},
        {"op": "matmul", "inputs": {"a": {"shape": [4, 5]}, "b": {"shape": [5, 3]}}},
    ]
    return [{"name": str(i), **kinds[i % len(kinds)]} for i in range(count)]


def small(python: str) -> None:
    timed = "import time; began = time.perf_counter(); import torch; print(time.perf_counter() - began)"
    importing = min(float(output_of([python, "-c", timed]).stdout) for _ in range(REPEATS))
    seconds = gradcheck_wall(json.dumps(small_cases(1000)))[0]
    print(
        f"\n1,000 small cases: {seconds * 1e3:.0f} ms; import torch: {importing * 1e3:.0f} ms ({importing / seconds:.0f}x)"
    )


def fuzz() -> None:
    with tempfile.TemporaryDirectory() as empty:
        log = output_of(
            [
                "env",
                "GRADCHECK_OPS=index",
                ROOT / "scripts/fuzz",
                "ops",
                "-max_total_time=20",
                "-print_final_stats=1",
                empty,
            ]
        ).stderr
    print(
        f"\nThe ops harness on the index family, one core: {re.findall(r'average_exec_per_sec: *([0-9]+)', log)[0]} inputs a second"
    )


def main(python: str, *parts: str) -> None:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unknown"]
    version = output_of([python, "-c", "import torch; print(torch.__version__)"]).stdout.strip()
    print(f"{processor[0]}, {CORES} cores, float64, torch {version}", flush=True)
    steps = {
        "harness": harness.main,
        "own": lambda: own(python),
        "full": lambda: compare(python, "full", "--mode", "full"),
        "large": lambda: compare(python, "large"),
        "scaling": scaling,
        "small": lambda: small(python),
        "fuzz": fuzz,
    }
    for part in parts or steps:
        if part not in steps:
            sys.exit(f"there is no part '{part}'; the parts are {', '.join(steps)}")
        steps[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])
