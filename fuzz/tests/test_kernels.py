"""Native kernels, through the plugin target and through the linked libFuzzer harness."""

import pytest
from native import EXAMPLES, fuzz_linked, plugin, repro_fails_only_with_the_fault
from support import gradcheck, kinds, report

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
    assert report("check", spec)["summary"]["pass"] == 1
    assert gradcheck("check", spec, *flags).returncode == 1

    if fault != "hang":
        assert repro_fails_only_with_the_fault(tmp_path, spec, flags, source[1], source[0])


@pytest.mark.parametrize("fault", ["rank_four_scratch", "narrow_repeat_count", "narrow_offset"])
def test_fuzzing_reaches_past_the_usual_shapes(tmp_path, fault):
    source = [f"-DFAULT={fault}", EXAMPLES / "planted_faults.c"]
    flags = plugin(tmp_path, "-O1", *source, timeout=60)
    assert fuzz_linked(tmp_path, source[1], source[0]).returncode != 0
    (spec,) = tmp_path.glob("*/*.json")
    assert gradcheck("check", spec).returncode == 0
    if fault != "rank_four_scratch":
        assert report("fuzz", "--op", "scatter_nd", "--runs", 320, "--findings", tmp_path / "found", *flags)["cases"]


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
