"""Native kernels, through the plugin target and through the linked libFuzzer harness."""

import os

import pytest
from support import ROOT, gradcheck, kinds, must, report, shell

INCLUDE = ROOT / "checkers/targets/include"
EXAMPLES = ROOT / "fuzz/examples"
SANITIZE = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
PLANTED = {
    "off_by_one": {"accepted_bad_index", "crash"},
    "negative_unchecked": {"accepted_bad_index", "crash"},
    "narrowed_index": {"accepted_bad_index"},
    "flat_offset_only": {"accepted_bad_index"},
    "backward_unchecked": {"accepted_bad_index", "crash"},
    "repeats_overwrite": {"wrong_forward", "wrong_gradient"},
    "output_not_zeroed": {"wrong_forward", "accepted_bad_index"},
    "wrong_tail": {"wrong_forward"},
    "empty_axis_division": {"crash"},
    "hang": {"timeout"},
}


def plugin(folder, *sources):
    must(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "-shared",
        "-fPIC",
        "-I",
        INCLUDE,
        *sources,
        "-o",
        folder / "k.so",
    )
    return ["--target", f"plugin:{folder}/k.so", "--timeout", "1"]


def fuzz_linked(folder, source, defines=""):
    environment = {**os.environ, "GRADCHECK_FUZZ_DIR": str(folder), "CFLAGS": defines}
    return shell(ROOT / "scripts/fuzz", source, "-seed=1", "-runs=20000", "-timeout=2", env=environment)


@pytest.mark.parametrize("source", ["gather_scatter.c", "planted_faults.c"])
def test_right_kernels_survive(tmp_path, source):
    result = report(
        "check", "--op", "gather", "--op", "scatter_nd", "--runs", 300, *plugin(tmp_path, EXAMPLES / source)
    )
    assert (result["exit"], result["summary"]["inconclusive"]) == (0, 0)
    assert "Done 20000 runs" in fuzz_linked(tmp_path, EXAMPLES / source).stderr


@pytest.mark.parametrize("fault", PLANTED)
def test_each_planted_fault_is_found_both_ways(tmp_path, fault):
    source = [f"-DFAULT={fault}", EXAMPLES / "planted_faults.c"]
    flags = plugin(tmp_path, *source)
    found = {kind for case in report("check", "--op", "scatter_nd", *flags)["cases"] for kind in kinds(case)}
    assert found
    assert found <= PLANTED[fault]

    assert fuzz_linked(tmp_path, source[1], source[0]).returncode != 0
    (spec,) = tmp_path.glob("*/*.json")
    assert gradcheck("check", spec).returncode == 0
    assert gradcheck("check", spec, *flags).returncode == 1

    if fault != "hang":
        (tmp_path / "repro.c").write_text(gradcheck("repro", spec, *flags).stdout)
        for defines, fails in [(source[0], True), ("-DFAULT=none", False)]:
            must(
                "clang",
                *SANITIZE,
                "-I",
                INCLUDE,
                defines,
                source[1],
                tmp_path / "repro.c",
                "-lm",
                "-o",
                tmp_path / "repro",
            )
            assert (shell(tmp_path / "repro").returncode != 0) == fails


def test_a_plugin_of_another_version_is_refused(tmp_path):
    (tmp_path / "k.c").write_text(
        "#include <gradcheck_plugin.h>\nconst gradcheck_plugin* gradcheck_get_plugin(void) {"
        " static const gradcheck_plugin p = {99, NULL, NULL, 0}; return &p; }\n"
    )
    done = gradcheck("check", "--op", "gather", *plugin(tmp_path, tmp_path / "k.c"))
    assert (done.returncode, "ABI version 99" in done.stderr) == (2, True)


def test_a_graph_of_kernels(tmp_path):
    spec = {
        "inputs": {"x": {"shape": [4, 2]}, "read": [3, 0, 3], "write": [[1], [1], [0]]},
        "graph": [
            {"out": "rows", "op": "gather", "inputs": {"x": "x", "indices": "read"}},
            {"op": "scatter_nd", "inputs": {"indices": "write", "updates": "rows"}, "attrs": {"shape": [2, 2]}},
        ],
    }
    assert gradcheck("check", *plugin(tmp_path, EXAMPLES / "gather_scatter.c"), spec=spec).returncode == 0
