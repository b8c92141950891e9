"""Version 2 of the plugin ABI, and that version 1 still works."""

import pytest
from native import EXAMPLES, fuzz_linked, plugin, repro_fails_only_with_the_fault
from support import ROOT, gradcheck, kinds, report

SOURCE = EXAMPLES / "gated_lookup.c"
FAMILY = EXAMPLES / "gated_lookup.json"
PLANTED = {
    "overwrites": ("wrong_gradient", None, "does not add into dgate"),
    "uses_up_state": ("wrong_gradient", "twice", ""),
    "shares_state": ("wrong_gradient", "interleaved", ""),
    "assumes_no_alias": ("wrong_gradient", "alias", ""),
    "forgets_a_tangent": ("wrong_gradient", "forward", ""),
    "saves_too_little": ("crash", None, "overran the saved state"),
}
THROWING = """#include <gradcheck_plugin.h>
#include <stdexcept>
static int forward(gradcheck_call* call) {
  if (call->inputs[0].size > 1) throw std::length_error("too long");
  *static_cast<double*>(call->outputs[0].data) = *static_cast<double*>(call->inputs[0].data);
  return GRADCHECK_OK;
}
static int backward(gradcheck_call*) { throw 7; }
static const gradcheck_kernel kernels[] = {{"f", forward, backward, GRADCHECK_FLOAT64, GRADCHECK_INDEX_REJECT, nullptr}};
GRADCHECK_PLUGIN(kernels)
"""


def test_a_right_kernel_with_every_trait_runs_clean(tmp_path):
    result = report("check", FAMILY, "--runs", 15, "--strict", "--ways", "forward", *plugin(tmp_path, SOURCE, timeout=60))
    notes = [note for case in result["cases"] for note in case.get("notes", [])]
    assert (result["exit"], notes.count("rejected as expected: the kernel called abort()")) == (0, 5)
    assert not any("not run" in note for note in notes)
    assert "Done 300 runs" in fuzz_linked(tmp_path, SOURCE, specs=FAMILY, runs=300).stderr


@pytest.mark.parametrize("fault", PLANTED)
def test_each_planted_fault_is_found_and_reproduced(tmp_path, fault):
    kind, way, words = PLANTED[fault]
    flags = [*plugin(tmp_path, f"-DFAULT={fault}", SOURCE, timeout=60), "--runs", 1, "--ways", "all"]
    finding, *_ = report("check", FAMILY, *flags)["cases"][0]["findings"]
    assert (finding["kind"], finding.get("way")) == (kind, way)
    assert words in str(finding)
    assert repro_fails_only_with_the_fault(tmp_path, FAMILY, flags, SOURCE, f"-DFAULT={fault}")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("ALIGNMENT, NULL", "48, NULL", "alignment 48"), ("GRADCHECK_WAY_ALIAS", "1024", "unknown flags 0x400")],
)
def test_bad_traits_are_refused(tmp_path, old, new, words):
    (tmp_path / "k.c").write_text(SOURCE.read_text().replace(old, new))
    done = gradcheck("check", FAMILY, *plugin(tmp_path, tmp_path / "k.c"))
    assert (done.returncode, words in done.stderr) == (2, True)


def test_release_runs_once_for_each_forward(tmp_path):
    source = SOURCE.read_text().replace("ALIGNMENT, NULL", "ALIGNMENT, release")
    source = source.replace(
        "  double* y =", "  *(void**)gradcheck_save(call, 1, sizeof(void*)) = malloc(9);\n  double* y ="
    )
    release = "static int release(gradcheck_call* call) { free(*(void**)gradcheck_saved(call, 1)); return 0; }\n"
    (tmp_path / "k.c").write_text(source.replace("static int describe", release + "static int describe"))
    done = fuzz_linked(tmp_path, tmp_path / "k.c", specs=FAMILY, runs=60)
    assert done.returncode == 0, done.stderr[-2000:]


def test_an_exception_is_no_crash(tmp_path):
    (tmp_path / "k.cpp").write_text(THROWING)
    specs = [{"op": "f", "inputs": {"x": x}} for x in ([1.0, 2.0], [1.0])]
    cases = report("check", *plugin(tmp_path, tmp_path / "k.cpp"), spec=specs)["cases"]
    assert [kinds(case) for case in cases] == [["forward_throws"], ["gradient_throws"]]
    assert "too long" in cases[0]["findings"][0]["message"]


def test_a_plugin_built_with_the_first_header_loads(tmp_path):
    flags = plugin(tmp_path, EXAMPLES / "gather_scatter.c", include=ROOT / "fuzz/tests/abi1")
    assert report("check", "--op", "scatter_nd", "--runs", 20, *flags)["summary"]["pass"] == 20
