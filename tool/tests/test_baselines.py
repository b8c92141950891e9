"""A baseline knows what it accepted, and what it verified."""

import json
import shutil

import pytest
from support import ROOT, gradcheck, on, report

PRODUCT = """import os, signal
def product(a, b): return a * b
def product_vjp(dy, a, b):
    {first}
    return {{"a": {a} * dy * b, "b": {b} * dy * a}}
"""
SPEC = {"name": "p", "op": "product", "inputs": {"a": {"shape": [6]}, "b": {"shape": [6]}}}
FAMILY = {**SPEC, "inputs": {"a": {"shape": ["n"]}, "b": {"shape": ["n"]}}}


def product(folder, a="1.001", b="1", first="pass"):
    (folder / "ops.py").write_text(PRODUCT.format(a=a, b=b, first=first))
    return [*on(f"numpy:{folder}/ops.py"), "--baseline", folder / "known.json"]


def case(name, op="neg", gradient=None):
    expect = {"dy": [1], "expect": {"grads": {"x": [gradient]}}} if gradient else {}
    return {"name": name, "op": op, "inputs": {"x": [1.0]}, **expect}


def changes(result):
    return {each["name"]: each["baseline"] for each in result["cases"] if "baseline" in each}


@pytest.mark.parametrize(
    ("now", "seed", "change"),
    [
        ({}, 5, "known"),
        ({"a": "1.002"}, 0, "known"),
        ({"a": "1.01"}, 0, "changed"),
        ({"b": "0"}, 0, "changed"),
        ({"b": "1.0001"}, 0, "changed"),
        ({"a": "1", "b": "1.001"}, 0, "changed"),
        ({"first": "dy = dy if dy.flags.c_contiguous else 2 * dy"}, 0, "changed"),
    ],
)
def test_a_known_error_hides_no_other(tmp_path, now, seed, change):
    assert report("check", *product(tmp_path), "--update-baseline", spec=SPEC)["exit"] == 0
    result = report("check", *product(tmp_path, **now), "--seed", seed, spec=SPEC)
    assert (changes(result), result["exit"]) == ({"p": change}, change == "changed")


@pytest.mark.parametrize("command", ["fuzz", "audit"])
def test_nor_does_it_in_a_search(tmp_path, command):
    def run(folder, *flags, **now):
        return report(
            command, *product(tmp_path, **now), "--runs", 12, "--findings", tmp_path / folder, *flags, spec=FAMILY
        )

    assert run("a", "--update-baseline")["exit"] == 0
    assert [run("b", "--seed", 1)["exit"], run("c", b="0")["exit"], run("d", a="1.01")["exit"]] == [0, 1, 1]


def test_a_findings_name_and_its_baseline_hold_at_other_seeds(tmp_path):
    run = ["fuzz", *on("tfjs"), "--op", "pad", "--runs", 100, "--findings"]
    known = ["--baseline", tmp_path / "known.json"]
    names = changes(report(*run, tmp_path / "a", *known, "--update-baseline"))
    assert [each["name"] for each in report(*run, tmp_path / "b", "--seed", 3)["cases"]] == list(names)
    assert report(*run, tmp_path / "c", *known, "--seed", 3)["exit"] == 0


def test_an_old_baseline_holds_and_gains_the_detail(tmp_path):
    old = [
        {"name": name, "kinds": ["wrong_gradient"], "reason": "why"} for name in ["p", "product/wrong_gradient-1a2b3c"]
    ]
    (tmp_path / "known.json").write_text(json.dumps({"schema": 1, "failures": old, "verified": []}))
    for command in (["check"], ["fuzz", "--runs", 4]):
        for update in ([], ["--update-baseline"]):
            assert report(*command, *product(tmp_path, b="2"), *update, spec=SPEC, cwd=tmp_path)["exit"] == 0
    entries = json.loads((tmp_path / "known.json").read_text())["failures"]
    assert [(entry["reason"], len(entry["faults"])) for entry in entries] == [("why", 2), ("why", 2), ("why", 1)]


def test_the_stored_baseline_with_detail_opens_whole(tmp_path):
    stored = ROOT / "tool/tests/stored/baseline-1-detail.json"
    shutil.copy(stored, tmp_path / "known.json")
    assert (
        gradcheck(
            "check", "--baseline", tmp_path / "known.json", "--update-baseline", spec=case("a", gradient=1)
        ).returncode
        == 0
    )
    assert (tmp_path / "known.json").read_text() == stored.read_text()


def test_two_cases_of_one_name_have_an_entry_each(tmp_path):
    def run(first, second, *flags):
        (tmp_path / "a.json").write_text(json.dumps(case("same", gradient=first)))
        (tmp_path / "b.json").write_text(json.dumps(case("same", gradient=second)))
        return gradcheck("check", "--baseline", "known.json", *flags, cwd=tmp_path).returncode

    assert run(1, None, "a.json", "b.json", "--update-baseline") == 0
    assert [run(1, None, "b.json", "a.json"), run(1, None, "b.json")] == [0, 0]
    assert [run(1, 1, "a.json", "b.json"), run(1, 1, "b.json"), run(None, 1, ".")] == [1, 1, 1]


def test_a_verified_case_that_is_gone_fails_until_it_is_pruned(tmp_path):
    specs = tmp_path / "specs"
    specs.mkdir()
    family = {"name": "f", "op": "sin", "inputs": {"x": {"shape": ["n"]}}}
    (specs / "a.json").write_text(json.dumps([case("a"), case("b"), family]))
    (specs / "c.json").write_text(json.dumps(case("c")))

    def run(*flags):
        return report("check", "--baseline", tmp_path / "known.json", "--runs", 3, *flags, cwd=specs)

    assert [run(specs, "--update-baseline")["exit"], run(".", "--runs", 2)["exit"], run("c.json")["exit"]] == [0, 0, 0]
    (specs / "a.json").write_text(json.dumps([case("a"), family]))
    (specs / "c.json").unlink()
    assert (changes(run("a.json")), changes(run("."))) == ({"b": "gone"}, {"b": "gone", "c": "gone"})
    assert sum(run(".")["summary"].values()) == 4
    assert [run(".", *flags)["exit"] for flags in (["--case", "a"], ["--shard", "1/2"], ["--update-baseline"])] == [
        0,
        0,
        1,
    ]
    assert [run(".", "--update-baseline", "--prune-baseline")["exit"], run(".")["exit"]] == [0, 0]


def test_a_cancelled_run_records_nothing_of_the_case_that_it_cut_short(tmp_path):
    cancel = "os.kill(os.getppid(), signal.SIGTERM); os.kill(os.getpid(), signal.SIGTERM)"
    assert report("check", *product(tmp_path, a="1"), "--update-baseline", spec=SPEC)["exit"] == 0
    before = (tmp_path / "known.json").read_text()
    assert report("check", *product(tmp_path, a="1", first=cancel), "--update-baseline", spec=SPEC)["exit"] == 130
    assert (tmp_path / "known.json").read_text() == before
