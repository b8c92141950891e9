"""The kernel harness's inputs a second, beside those of a bare libFuzzer loop on the same shapes."""

from __future__ import annotations

import os
import resource
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RUNS = 60_000
BARE = ROOT / "scripts/benchmark/bare_loop.c"
HARNESS: list[str | Path] = [ROOT / "build/libgradcheck_harness.a", "-lfmt", "-lopenblas", "-lstdc++"]


def build(program: Path, *words: str | Path) -> Path:
    flags = ["-g", "-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    include = ROOT / "checkers/targets/include"
    subprocess.run(["clang", *flags, "-I", include, *words, "-lm", "-o", program], check=True)
    return program


def run(program: Path, **variables: str) -> tuple[float, bytes]:
    """The inputs for each second of processor time, and what the program printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [program, "-seed=1", f"-runs={RUNS}"],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables},
        capture_output=True,
        check=True,
        cwd=program.parent,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return RUNS / (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime), done.stdout


def main() -> None:
    print("\n| kernel | dtype | harness | crashes only | bare loop | harness / bare |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for dtype, real in [("float64", "-DREAL=double"), ("float32", "-DREAL=float")]:
            harness = build(folder / "harness", real, ROOT / "fuzz/examples/small_kernels.c", *HARNESS)
            recorder = build(folder / "recorder", real, "-DRECORD", BARE, *HARNESS)
            bare = build(folder / "bare", real, BARE)
            for kernel in ("product", "row_norm"):
                specs = str(ROOT / "fuzz/examples/small_kernels.jsonl")
                chosen = {"GRADCHECK_SPECS": specs, "GRADCHECK_OPS": kernel, "KERNEL": kernel}
                (folder / "shapes").write_bytes(run(recorder, **chosen, GRADCHECK_CRASHES_ONLY="1")[1])
                default = run(harness, **chosen)[0]
                crashes = run(harness, **chosen, GRADCHECK_CRASHES_ONLY="1")[0]
                floor = run(bare, **chosen, SHAPES="shapes")[0]
                print(
                    f"| {kernel} | {dtype} | {default:,.0f} | {crashes:,.0f} | {floor:,.0f} | {default / floor:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
