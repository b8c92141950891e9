"""Holds gradcheck to PyTorch's op tests: whatever sample torch's checker passes, ours must not fail.

Run as a program, it writes the samples as specs and checks them. It is also the file of ops for those specs."""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import torch_tables
from torch.utils import _pytree

_OPS = torch_tables.op_table()
# The factor that is planted in each dtype, and the share of cases that may be inconclusive there.
_PLANTED = {"float64": 1.001, "float32": 1.001, "bfloat16": 1.25}
_UNSURE = {"float32": 0.02, "bfloat16": 0.05}
_PROGRAM = Path(__file__).resolve().parents[2] / "build/gradcheck"


@functools.lru_cache(maxsize=4)
def _samples(entry: str, dtype: Any = torch.float64) -> list[Any]:
    """Three for each op, spread over its list."""
    torch.manual_seed(0)
    samples = [s for s in _OPS[entry].sample_inputs("cpu", dtype, requires_grad=True) if _variables(s)]
    return [samples[k] for k in sorted({len(samples) // 2, len(samples) - 1, 0})] if samples else []


def _variables(given: Any) -> list[Any]:
    leaves = _pytree.tree_leaves((given.input, given.args, given.kwargs))
    found = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    return (
        found
        if all(x.layout == torch.strided and x.dtype in (torch.float64, torch.complex128) for x in found)
        and any(x.numel() for x in found)
        else []
    )


@functools.lru_cache(maxsize=4)
def _arguments(entry: str, number: int, dtype: str) -> Any:
    """The sample, and its arguments with the constants rounded as the case's inputs are."""
    with torch.random.fork_rng([]):
        given = _samples(entry, torch.complex128 if dtype == "complex128" else torch.float64)[number]

    def rounded(leaf: Any) -> Any:
        is_constant = leaf.is_floating_point() and not leaf.requires_grad and dtype != "complex128"
        return leaf.to(getattr(torch, dtype)) if is_constant else leaf

    return given, _pytree.tree_map_only(torch.Tensor, rounded, (given.input, given.args, given.kwargs))


def sample(entry: str, number: int, factor: float = 1.0, dtype: str = "float64", **tensors: Any) -> Any:
    """`factor` spoils the gradient in `dtype` alone."""
    given, arguments = _arguments(entry, number, dtype)
    is_complex = dtype == "complex128"
    xs = [tensors[f"x{k}"] for k in range(len(tensors))]
    is_spoiled = factor != 1 and xs[0].dtype is getattr(torch, dtype)
    fresh = iter([torch_tables.Skewed.apply(x, factor) if is_spoiled else x for x in xs])

    def replace(leaf: Any) -> Any:
        if leaf is torch.float64 and not is_complex:
            return xs[0].dtype
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return (
            next(fresh)
            if leaf.requires_grad
            else leaf.to(xs[0].dtype if leaf.is_floating_point() and not is_complex else leaf.dtype, copy=True)
        )

    first, args, kwargs = _pytree.tree_map(replace, arguments)
    op = _OPS[entry]
    return given.output_process_fn_grad(op.gradcheck_wrapper(op.op, first, *args, **kwargs))


def _can_be_spoiled(f: Any, xs: list[Any], dtype: str) -> bool:
    """Whether the planted error exceeds the op's own in that dtype. It raises if the op does not run there."""
    found = []
    for kind in (getattr(torch, dtype), torch.float64):
        rounded = [x.detach().to(getattr(torch, dtype)).to(kind).requires_grad_() for x in xs]
        ys = [y for y in f(*rounded) if getattr(y, "requires_grad", False)]
        torch.manual_seed(0)
        dys = [torch.rand(y.shape).bfloat16().to(y.dtype) for y in ys]
        gradients = torch.autograd.grad(ys, rounded, dys, materialize_grads=True) if ys else rounded[:0]
        found.append(torch.cat([torch.zeros(1), *(g.to_dense().double().flatten() for g in gradients)]).nan_to_num())
    size, own_error = found[1].abs().max(), (found[0] - found[1]).abs().max()
    return bool(size > 1e-6 and (_PLANTED[dtype] - 1) * size > own_error)


def _specs_of(entry: str) -> list[dict[str, Any]]:
    specs = []
    for number, given in enumerate(_samples(entry, torch.float64)):
        xs = [x.detach().clone().requires_grad_() for x in _variables(given)]

        def f(*xs: Any, number: int = number) -> Any:
            return tuple(_pytree.tree_leaves(sample(entry, number, **{f"x{k}": x for k, x in enumerate(xs)})))

        def spec(
            kind: str, dtype: str = "float64", order: int = 1, factor: float = 1.0, number: int = number, xs: Any = xs
        ) -> dict[str, Any]:
            inputs = {
                f"x{k}": {"shape": list(x.shape), "dtype": dtype, "data": x.flatten().tolist()}
                for k, x in enumerate(xs)
            }
            attributes = {"entry": entry, "number": number, "factor": factor, "dtype": dtype}
            return {
                "name": f"{kind}/{entry}/{number}",
                "op": "sample",
                "inputs": inputs,
                "attrs": attributes,
                "order": order,
            }

        try:
            ys = [y for y in f(*xs) if isinstance(y, torch.Tensor)]
            if any(y.is_complex() or y.layout != torch.strided for y in ys) or sum(x.numel() for x in xs) > 3000:
                continue
            torch.autograd.gradcheck(f, xs, fast_mode=True, check_batched_grad=False)
            for dtype, factor in _PLANTED.items():
                with contextlib.suppress(Exception):  # Not every op has kernels for every dtype.
                    can_be_spoiled = _can_be_spoiled(f, xs, dtype)
                    specs.append(spec(dtype, dtype))
                    if can_be_spoiled:
                        specs.append(spec(f"planted_{dtype}", dtype, factor=factor))
            if number == len(_samples(entry, torch.float64)) // 2:
                torch.autograd.gradgradcheck(f, xs, fast_mode=True, check_batched_grad=False)
                specs.append(spec("order2", order=2))
        except Exception:
            continue  # Torch does not vouch for this one.
    return specs


def _specs_in_other_ways(entry: str) -> list[dict[str, Any]]:
    """In complex128, and in forward mode."""
    specs = []
    for dtype in _OPS[entry].supported_backward_dtypes("cpu") & {torch.float64, torch.complex128}:
        for number, given in enumerate(_samples(entry, dtype)):
            xs = [x.detach().resolve_conj().clone().requires_grad_() for x in _variables(given)]
            attributes = {"entry": entry, "number": number, "dtype": str(dtype).removeprefix("torch.")}
            inputs = {
                f"x{k}": {
                    "shape": list(x.shape),
                    "dtype": str(x.dtype),
                    "data": (torch.view_as_real(x) if x.is_complex() else x).flatten().tolist(),
                }
                for k, x in enumerate(xs)
            }

            def f(*xs: Any, attributes: Any = attributes) -> Any:
                return tuple(_pytree.tree_leaves(sample(**attributes, **{f"x{k}": x for k, x in enumerate(xs)})))

            kinds = ["complex128", "complex128_forward"] if dtype.is_complex else ["forward"]
            with contextlib.suppress(Exception):  # Torch does not vouch for the rest.
                for kind in kinds if sum(x.numel() for x in xs) <= 3000 else []:
                    ways = ["forward"] * kind.endswith("forward")
                    torch.autograd.gradcheck(f, xs, fast_mode=True, check_forward_ad=bool(ways))
                    name = f"{kind}/{entry}/{number}"
                    specs.append({"name": name, "op": "sample", "inputs": inputs, "attrs": attributes, "ways": ways})
    return specs


def _main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take every Nth op")
    parser.add_argument("--specs", type=Path, help="keep the specs in this file")
    options, flags = parser.parse_known_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = options.specs or Path(folder, "op_db.jsonl")
        entries = list(_OPS)[:: options.every]
        specs = [spec for entry in entries for spec in [*_specs_of(entry), *_specs_in_other_ways(entry)]]
        path.write_text("".join(json.dumps(spec) + "\n" for spec in specs))
        command = [
            _PROGRAM,
            "check",
            path,
            "--target",
            f"torch:{__file__}",
            "--python",
            sys.executable,
            "--format",
            "json",
            *flags,
        ]
        cases = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)["cases"]
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for case in cases:
        kind = case["name"].split("/")[0]
        counts[kind][case["verdict"]] += 1
        if case["verdict"] != ("fail" if kind.startswith("planted") else "pass"):
            print(
                case["name"],
                case["verdict"],
                case.get("reason") or [finding["kind"] for finding in case["findings"]],
                file=sys.stderr,
            )
    print(json.dumps(counts))
    is_sound = all(
        count["pass" if kind.startswith("planted") else "fail"] == 0
        and count["inconclusive"] <= max(1, _UNSURE.get(kind.removeprefix("planted_"), 0.01) * count.total())
        for kind, count in counts.items()
    )
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(_main())
