"""Kernels and ops outside the catalogue, fuzzed from a family or from the one that a plain spec suggests."""

import json
from pathlib import Path

import jsonschema
import pytest
from native import EXAMPLES, fuzz_linked, plugin, repro_fails_only_with_the_fault
from support import ROOT, gradcheck, kinds, on, report

CSR = EXAMPLES / "csr_matmul.c"
FAMILY = EXAMPLES / "csr_matmul.json"
PLAIN = {
    "op": "csr_matmul",
    "inputs": {
        "rowptr": {"data": [0, 2, 3, 5], "dtype": "int32"},
        "col": {"data": [5, 0, 2, 1, 2], "dtype": "int32"},
        "val": {"shape": [5]},
        "b": {"shape": [6, 6]},
    },
}
# The kinds that each fault may show as, and the shape of b once it is shrunk.
PLANTED = {
    "column_off_by_one": ({"crash", "accepted_bad_index"}, [1, 1]),
    "offsets_may_fall": ({"accepted_bad_index"}, [1, 1]),
    "only_last_offset_checked": ({"crash", "accepted_bad_index"}, [1, 1]),
    "backward_unchecked": ({"crash", "accepted_bad_index"}, [1, 1]),
    "dropped_tail": ({"wrong_gradient"}, [1, 33]),
    "narrow_column": ({"wrong_gradient"}, [65537, 1]),
}
OPS = """import numpy as np
def pool(x, mask, ids, *, width): return x[np.clip(ids, 0, len(x) - 1)].reshape(-1, width) * mask[1]
def pool_vjp(dy, x, mask, ids, *, width):
    dx = np.zeros_like(x)
    np.add.at(dx, np.clip(ids, 0, len(x) - 1), dy * mask[1])
    return {"x": dx}
def leaky(x, ids): return x[np.clip(ids, 0, len(x) - 1)]
def leaky_vjp(dy, x, ids):
    dx, inside = np.zeros_like(x), (ids >= 0) & (ids < len(x))
    np.add.at(dx, ids[inside], dy[inside])
    return {"x": dx}
def fussy(x):
    if x.shape[0] % 4 or x.shape[1] != 3 or x.shape[2] > 8: raise ValueError("not this shape")
    return x * x
def fussy_vjp(dy, x): return {"x": 2 * x * dy}
def inverse(x):
    if not x.all(): raise ValueError("a zero")
    return 1 / x
def inverse_vjp(dy, x): return {"x": -dy / x**2}
"""


def numpy_ops(folder):
    (folder / "ops.py").write_text(OPS)
    return on(f"numpy:{folder}/ops.py")


def test_the_schema_accepts_a_family_and_its_members():
    schema = json.loads((ROOT / "tool/share/spec.schema.json").read_text())
    family = {"op": "exp", "dims": {"n": {"one_of": [2, "m+1"]}}, "inputs": {"x": {"shape": ["n", 2]}}}
    for spec in [
        json.loads(FAMILY.read_text()),
        family,
        json.loads(gradcheck("eval", "--runs", 2, spec=family).stdout),
    ]:
        jsonschema.validate(spec, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**family, "dims": {"n": [1, 2, 3]}}, schema)


def test_a_refusal_says_that_the_inputs_were_special(tmp_path):
    family = {"op": "inverse", "inputs": {"x": {"shape": ["n"]}}}
    found = report("fuzz", *numpy_ops(tmp_path), "--runs", 60, "--findings", tmp_path / "found", spec=family)
    assert "at special inputs: ValueError: a zero" in [row["reason"] for row in found["reasons"]]


def test_a_right_kernel_runs_clean(tmp_path):
    flags = plugin(tmp_path, "-O1", CSR, timeout=60)
    result = report("check", FAMILY, "--runs", 30, "--strict", *flags)
    assert (result["exit"], result["target"]["version"]) == (0, "k.so")
    assert [case["name"] for case in result["cases"]] == [f"csr[{k}]" for k in range(30)]
    assert sum("rejected as expected" in " ".join(case.get("notes", [])) for case in result["cases"]) >= 8
    assert "Done 500 runs" in fuzz_linked(tmp_path, CSR, specs=FAMILY, runs=500).stderr


@pytest.mark.parametrize("fault", PLANTED)
def test_fuzz_finds_each_fault_and_shrinks_inside_the_family(tmp_path, fault):
    flags = plugin(tmp_path, "-O1", f"-DFAULT={fault}", CSR, timeout=60)
    runs = 5 if fault in ("narrow_column", "dropped_tail") else 60
    case, *_ = report("fuzz", FAMILY, "--runs", runs, "--findings", tmp_path / "found", *flags)["cases"]
    spec = json.loads(Path(case["file"]).read_text())
    assert (case["op"], "dims" in spec) == ("csr_matmul", False)
    assert kinds(case)[0] in PLANTED[fault][0]
    assert spec["inputs"]["b"]["shape"] == PLANTED[fault][1]
    assert gradcheck("check", case["file"], *plugin(tmp_path, CSR, timeout=60)).returncode == 0


def test_the_harness_finds_a_fault_whose_spec_shrinks_and_replays(tmp_path):
    define = "-DFAULT=backward_unchecked"
    done = fuzz_linked(tmp_path, CSR, define, FAMILY)
    assert done.returncode != 0
    (found,) = tmp_path.glob("*/crash-*.json")
    flags = plugin(tmp_path, define, CSR, timeout=60)
    small = tmp_path / "small.json"
    assert gradcheck("shrink", found, *flags, "--output", small).returncode == 0
    assert json.loads(small.read_text())["member_of"]["sizes"]["n"] == 1
    assert repro_fails_only_with_the_fault(tmp_path, small, flags, CSR, define)


def test_a_leak_becomes_a_spec(tmp_path):
    leak = "if (call->inputs[VAL].size > 7) { void* volatile lost = malloc(9); lost = 0; }\n  memset(y,"
    source = tmp_path / "leaky.c"
    source.write_text("#include <stdlib.h>\n" + CSR.read_text().replace("memset(y,", leak))
    assert fuzz_linked(tmp_path, source, specs=FAMILY).returncode != 0
    (found,) = tmp_path.glob("*/leak-*.json")
    assert json.loads(found.read_text())["inputs"]["val"]["shape"][0] > 7


def test_a_crash_names_the_frame_and_the_buffer(tmp_path):
    spec = {**PLAIN, "inputs": {**PLAIN["inputs"], "col": {"data": [6, 0, 2, 1, 2], "dtype": "int32"}}}
    shown = gradcheck("check", *plugin(tmp_path, "-DFAULT=column_off_by_one", CSR), spec=spec).stdout
    assert "it overran the input b: byte 288 of a buffer of 288 bytes" in shown
    assert "at forward (k.so+0x" in shown
    assert "on plugin k.so, float64" in shown


@pytest.mark.parametrize(
    ("fault", "kind"), [("none", None), ("square_stride", "wrong_gradient"), ("column_off_by_one", "crash")]
)
def test_a_plain_spec_is_fuzzed_as_the_family_that_it_suggests(tmp_path, fault, kind):
    flags = plugin(tmp_path, "-O1", f"-DFAULT={fault}", CSR, timeout=60)
    result = report("fuzz", "--runs", 128, "--skip", "long", "--findings", tmp_path / "found", *flags, spec=PLAIN)
    assert {kinds(case)[0] for case in result["cases"]} == ({kind} if kind else set())
    assert result["summary"]["unsupported"] < 12


def test_sizes_that_a_kernel_does_not_compare_are_kept_equal(tmp_path):
    spec = {"op": "gated_lookup", "inputs": {"table": {"shape": [5]}, "gate": {"shape": [5]}, "ids": [4, 0, 1]}}
    flags = plugin(tmp_path, EXAMPLES / "gated_lookup.c", timeout=60)
    done = gradcheck("fuzz", "--runs", 40, "--skip", "long", "--findings", tmp_path / "found", *flags, spec=spec)
    assert done.returncode == 0, done.stdout
    assert "axis 0 of gate and axis 0 of table were kept equal" in done.stderr


def test_what_the_forward_pass_refuses_is_learned(tmp_path):
    spec = {"op": "fussy", "inputs": {"x": {"shape": [8, 3, 5]}}}
    result = report("fuzz", "--runs", 300, "--findings", tmp_path / "found", *numpy_ops(tmp_path), spec=spec)
    assert (result["exit"], result["cases"]) == (0, [])
    assert result["summary"]["unsupported"] < 45


def test_a_users_op_with_attributes_and_fixed_data(tmp_path):
    spec = {
        "op": "pool",
        "dims": {"heads": [1, 3], "width": "2*heads"},
        "inputs": {"x": {"shape": ["n", "width"]}, "mask": [0.0, 2.0], "ids": {"shape": ["m"], "index_into": "n"}},
        "attrs": {"width": {"dim": "width"}},
        "wrt": "x",
    }
    result = report("fuzz", "--runs", 45, "--findings", tmp_path / "found", *numpy_ops(tmp_path), spec=spec)
    assert (result["exit"], result["summary"]["pass"]) == (0, 45)


def test_a_gradient_must_follow_what_the_forward_pass_does_with_a_bad_index(tmp_path):
    spec = {"name": "f", "op": "leaky", "inputs": {"x": {"shape": ["n"]}, "ids": {"shape": ["m"], "index_into": "n"}}}
    flags = numpy_ops(tmp_path)
    assert gradcheck("check", "--runs", 6, *flags, spec=spec).returncode == 0
    cases = report("check", "--runs", 6, "--bad-indices", *flags, spec=spec)["cases"]
    assert {case["name"]: kinds(case) for case in cases if kinds(case)} == {
        "f[2]": ["wrong_gradient"],
        "f[5]": ["wrong_gradient"],
    }
    assert report("check", "--case", "f[41]", "--bad-indices", *flags, spec=spec)["summary"]["fail"] == 1


def test_a_family_of_a_catalogue_op_leaves_out_what_the_op_rejects():
    spec = {
        "op": "top_k",
        "dims": {"k": [0, 9], "n": [0, 9]},
        "inputs": {"x": {"shape": [2, "n"]}},
        "attrs": {"k": {"dim": "k"}},
    }
    result = report("check", "--runs", 40, spec=spec)
    assert (result["exit"], result["summary"]["pass"]) == (0, 40)
    assert len({case["call"] for case in result["cases"]}) > 15
