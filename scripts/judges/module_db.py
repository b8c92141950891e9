"""Holds the Python package to PyTorch's module tests: it must not fail a module that torch's checker passes, and
must catch an error of 1% in the gradient of a parameter. It needs the package on PYTHONPATH."""

from __future__ import annotations

import argparse
import collections
import json
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import gradcheck
import torch
import torch_tables
from torch.utils import _pytree

MOST_ELEMENTS = 5000


def samples(every: int, count: int) -> Iterator[tuple[str, Any, Any]]:
    for entry in torch_tables.module_table()[::every]:
        for training in (True, False) if entry.train_and_eval_differ else (True,):
            torch.manual_seed(0)
            found = entry.module_inputs_func(
                entry, device="cpu", dtype=torch.float64, requires_grad=True, training=training
            )
            found = [sample for sample in found if sample.forward_input]
            for number in sorted({k * (len(found) - 1) // max(count - 1, 1) for k in range(count)} if found else ()):
                made = found[number].constructor_input
                module = entry.module_cls(*made.args, **made.kwargs).to(torch.float64).train(training)
                yield f"{entry.name}/{number}/{'train' if training else 'eval'}", module, found[number].forward_input


def torch_passes(module: Any, given: Any) -> bool:
    leaves, tree = _pytree.tree_flatten((given.args, given.kwargs))
    places = [k for k, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]

    def f(*xs: Any) -> Any:
        args, kwargs = _pytree.tree_unflatten([dict(zip(places, xs)).get(k, x) for k, x in enumerate(leaves)], tree)
        torch.manual_seed(0)
        return tuple(y for y in _pytree.tree_leaves(module(*args, **kwargs)) if y is not None)

    try:
        f(*[leaves[k] for k in places])  # A lazy module makes its parameters now.
        xs = [*(leaves[k] for k in places), *module.parameters()]
        return sum(x.numel() for x in xs) <= MOST_ELEMENTS and bool(torch.autograd.gradcheck(f, xs, fast_mode=True))
    except Exception:
        return False


def parameter_that_matters(module: Any, given: Any) -> str | None:
    """The last one whose gradient is not zero, as that of a bias before a normalisation is."""
    named = dict(module.named_parameters())
    ys = [y for y in _pytree.tree_leaves(module(*given.args, **given.kwargs)) if getattr(y, "requires_grad", False)]
    if not named:
        return None
    gradients = torch.autograd.grad(ys, list(named.values()), [torch.rand_like(y) for y in ys], allow_unused=True)
    names = [name for name, g in zip(named, gradients) if g is not None and g.numel() and g.to_dense().norm() > 1e-6]
    return names[-1] if names else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take every Nth module")
    parser.add_argument("--samples", type=int, default=4, help="for each module and mode")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts: collections.Counter[str] = collections.Counter()

    def count(what: str, name: str, result: Any) -> None:
        counts[what] += 1
        if what not in ("pass", "caught"):
            print(name, what, result, sep="\n", file=sys.stderr)

    for name, module, given in samples(options.every, options.samples):
        if not torch_passes(module, given):
            continue
        result = gradcheck.check(module, *given.args, kwargs=given.kwargs)
        count(result.verdict, name, result)
        if victim := parameter_that_matters(module, given):
            module.get_parameter(victim).register_hook(lambda gradient: None if gradient is None else gradient * 1.01)
            result = gradcheck.check(module, *given.args, kwargs=given.kwargs)
            count("caught" if [finding.input for finding in result.findings] == [victim] else "missed", name, result)
    print(json.dumps(counts))
    return int(counts["fail"] + counts["missed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
