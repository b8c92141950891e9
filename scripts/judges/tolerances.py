"""Counts missed faults and false alarms on the kernels of corpora/precision: gradcheck's, and those of three
usual rules, which are given the same inputs. Run it with torch's Python."""

from __future__ import annotations

import argparse
import collections
import json
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "corpora/precision"
SETS = ("transformer", "layers", "models")


def by_assert_close(got: Any, exact: Any, plain: Any) -> bool:
    try:
        torch.testing.assert_close(got, exact.to(got.dtype))
    except AssertionError:
        return False
    return True


def by_allclose(got: Any, exact: Any, plain: Any) -> bool:
    return bool(torch.allclose(got, exact.to(got.dtype), rtol=1e-2, atol=1e-2))


def by_twice_the_plain_error(got: Any, exact: Any, plain: Any) -> bool:
    # A plain version that overflows sets no limit.
    limit = (plain - exact).abs().nan_to_num(torch.inf).max()
    return bool((got - exact).abs().max() <= 2 * limit)


RULES: dict[str, Callable[[Any, Any, Any], bool]] = {
    "`torch.testing.assert_close`": by_assert_close,
    "`allclose` at 1e-2": by_allclose,
    "at most twice the plain version's error": by_twice_the_plain_error,
}


def gradcheck(command: str, name: str, seed: int, *flags: str) -> Any:
    target = ["--target", f"torch:{FOLDER / name}.py", "--python", sys.executable, "--seed", str(seed)]
    words = [str(ROOT / "build/gradcheck"), command, str(FOLDER / f"{name}.jsonl"), *target, *flags]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def tensor_of(spec: dict[str, Any]) -> Any:
    data = [float(value) if isinstance(value, str) else value for value in spec["data"]]
    return torch.tensor(data, dtype=getattr(torch, spec["dtype"])).reshape(spec["shape"])


def results_of(function: Any, case: dict[str, Any], seed: int, is_exact: bool = False) -> list[Any]:
    """The outputs, unless only the gradient is meant to agree, and the gradients for a normal dy."""
    inputs = {name: tensor_of(spec) for name, spec in case["inputs"].items()}
    floats = [name for name, tensor in inputs.items() if tensor.is_floating_point()]
    dtype = inputs[floats[0]].dtype
    for name in floats:
        inputs[name] = (inputs[name].double() if is_exact else inputs[name]).requires_grad_()
    result = function(**inputs, **case.get("attrs", {}))
    ys = [y for y in (result if isinstance(result, (list, tuple)) else [result]) if y.requires_grad]
    generator = torch.Generator().manual_seed(seed)
    dys = [torch.randn(y.shape, generator=generator).to(dtype).to(y.dtype) for y in ys]
    gradients = torch.autograd.grad(ys, [inputs[name] for name in case.get("wrt", floats)], dys)
    return [*([] if "surrogate" in case else [y.detach() for y in ys]), *gradients]


def verdicts_of(name: str, seed: int) -> list[tuple[str, bool, str]]:
    """For each judge and case: the judge, whether the case is right, and the verdict."""
    ops = {"identity": lambda x, **attributes: x * 1, **runpy.run_path(str(FOLDER / f"{name}.py"))}
    verdicts = []
    for case, ours in zip(gradcheck("eval", name, seed), gradcheck("check", name, seed, "--format", "json")["cases"]):
        is_right = case["note"].startswith("right")
        verdicts.append(("gradcheck", is_right, ours["verdict"]))
        plain = ops[case.get("reference") or case["surrogate"]]
        sides = [results_of(ops[case["op"]], case, seed), results_of(plain, case, seed, True)]
        sides.append(results_of(plain, case, seed))
        for title, rule in RULES.items():
            verdicts.append((title, is_right, "pass" if all(map(rule, *sides)) else "fail"))
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="run seeds 1 to this")
    parser.add_argument("--set", action="append", choices=SETS, help="only this file of kernels; it repeats")
    arguments = parser.parse_args()
    sys.path.insert(0, str(FOLDER))  # The files of kernels import each other.
    counts: collections.Counter[tuple[str, bool, str]] = collections.Counter()
    for name in arguments.set or SETS:
        for seed in range(1, arguments.seeds + 1):
            counts.update(verdicts_of(name, seed))
    wrong, right = (sum(n for key, n in counts.items() if key[:2] == ("gradcheck", side)) for side in (False, True))
    print(f"| judge | missed faults, of {wrong} | false alarms, of {right} | inconclusive |\n|---|--:|--:|--:|")
    for judge in ["gradcheck", *RULES]:
        unsure = sum(n for key, n in counts.items() if key[0] == judge and key[2] not in ("pass", "fail"))
        print(f"| {judge} | {counts[judge, False, 'pass']} | {counts[judge, True, 'fail']} | {unsure} |")


if __name__ == "__main__":
    main()
