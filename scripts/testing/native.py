"""Builds kernels as a user would: as a plugin, under the libFuzzer harness, and with a repro program."""

import os

from support import ROOT, gradcheck, must, shell

INCLUDE = ROOT / "checkers/targets/include"
EXAMPLES = ROOT / "fuzz/examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def plugin(folder, *sources, include=INCLUDE, timeout=1):
    language = ["c++", "-std=c++17"] if str(sources[-1]).endswith(".cpp") else ["cc", "-std=c99"]
    must(*language, *STRICT, "-shared", "-fPIC", "-I", include, *sources, "-o", folder / "k.so", "-lm")
    return ["--target", f"plugin:{folder}/k.so", "--timeout", timeout]


def fuzz_linked(folder, source, defines="", specs="", runs=20000):
    environment = {**os.environ, "GRADCHECK_FUZZ_DIR": str(folder), "CFLAGS": defines, "GRADCHECK_SPECS": str(specs)}
    return shell(ROOT / "scripts/fuzz", source, "-seed=1", f"-runs={runs}", "-timeout=2", env=environment)


def repro_fails_only_with_the_fault(folder, spec, flags, source, defines, right="-DFAULT=none"):
    (folder / "repro.c").write_text(gradcheck("repro", spec, *flags).stdout)
    sanitize = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    failed = []
    for define in [defines, right]:
        must("clang", *sanitize, "-I", INCLUDE, define, source, folder / "repro.c", "-lm", "-o", folder / "repro")
        failed.append(shell(folder / "repro").returncode != 0)
    return failed == [True, False]
