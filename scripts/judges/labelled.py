"""Scores and times files of cases for `gradcheck.check`. Run it with their framework's Python, and the package on
PYTHONPATH. A case is a function named right_* or wrong_* that returns (fn, args, options). A right one whose
docstring says "May be inconclusive" may be."""

from __future__ import annotations

import argparse
import runpy
import sys
import time
from collections.abc import Callable
from typing import Any

import gradcheck


def verdicts_due(name: str, case: Callable[[], Any]) -> tuple[str, ...]:
    if name.startswith("wrong_"):
        return ("fail",)
    return ("pass", "inconclusive") if "May be inconclusive" in (case.__doc__ or "") else ("pass",)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--seeds", type=int, default=1, help="check each case at seeds 0 to N - 1")
    given = parser.parse_args()
    rows = []
    for file in given.files:
        cases = {name: case for name, case in runpy.run_path(file).items() if name.startswith(("right_", "wrong_"))}
        for name, case in cases.items():
            for seed in range(given.seeds):
                fn, args, options = case()
                start = time.perf_counter()
                result = gradcheck.check(fn, *args, **{"seed": seed, **options})
                rows.append((time.perf_counter() - start, name, result.verdict in verdicts_due(name, case)))
                print(f"{name:50} seed {seed}  {result.verdict:13}{rows[-1][0]:6.2f} s", flush=True)
                if not rows[-1][2]:
                    print(result)
    seconds, slowest, _ = max(rows)
    as_due = sum(is_due for *_, is_due in rows)
    print(f"{as_due} of {len(rows)} as labelled; the slowest is {slowest}, at {seconds:.1f} s")
    return 0 if as_due == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
