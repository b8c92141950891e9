"""Baselines, shards and report formats."""

import json
import os
import resource
import subprocess
from xml.etree import ElementTree

from support import ROOT, gradcheck, on, report

STORED = ROOT / "tool/tests/stored"


def failing(name, kind="grads"):
    expect = {"grads": {"x": [1]}} if kind == "grads" else {"output": [5]}
    return {"name": name, "op": "neg", "inputs": {"x": [1.0]}, "dy": [1], "expect": expect}


def passing(name, op="neg"):
    return {"name": name, "op": op, "inputs": {"x": [1.0]}}


def inconclusive(name):
    return {"name": name, "op": "sqrt", "inputs": {"x": [0.0]}}


def test_a_teams_week(tmp_path):
    patch, baseline = tmp_path / "patch.js", tmp_path / "known.json"
    run = [
        "check",
        ROOT / "corpora/examples",
        ROOT / "corpora/regressions",
        *on(f"tfjs:{patch}"),
        "--baseline",
        baseline,
    ]
    start = "const tf = require('@tensorflow/tfjs');\n"
    patch.write_text(start)
    assert gradcheck(*run, "--update-baseline").returncode == 0
    baseline.write_text(baseline.read_text().replace('"reason": ""', '"reason": "reported upstream"'))
    assert gradcheck(*run).returncode == 0

    patch.write_text(start + "tf.unregisterGradient('Softmax');")
    regression = report(*run)
    assert regression["exit"] == 1
    assert {case["op"] for case in regression["cases"] if case.get("baseline") == "new"} == {"softmax"}

    patch.write_text(
        start + "tf.registerGradient({kernelName: 'GatherNd', inputsToSave: ['params', 'indices'],"
        " gradFunc: (dy, [x, indices]) => ({params: () => tf.scatterND(indices, dy, x.shape)})});"
    )
    fix = report(*run)
    assert fix["exit"] == 1
    assert [case["name"] for case in fix["cases"] if case.get("baseline") == "fixed"] == ["q-learning-loss"]
    assert gradcheck(*run, "--update-baseline").returncode == 0
    assert gradcheck(*run).returncode == 0
    assert {entry["reason"] for entry in json.loads(baseline.read_text())["failures"]} == {"reported upstream"}

    shards = [tmp_path / f"{i}.json" for i in range(1, 5)]
    for i, shard in enumerate(shards, 1):
        assert gradcheck(*run, "--shard", f"{i}/4", "--format", "json", "--output", shard).returncode == 0
    for style in ["json", "text", "junit", "github"]:
        assert (
            gradcheck("merge", *reversed(shards), "--format", style).stdout == gradcheck(*run, "--format", style).stdout
        )
    for wrong, words in [(shards[1:], "shard 1/4 is missing"), ([*shards, shards[2]], "shard 3/4 is repeated")]:
        done = gradcheck("merge", *wrong)
        assert (done.returncode, words in done.stderr) == (2, True)


def test_shards_of_different_runs_do_not_merge(tmp_path):
    for i in (1, 2):
        gradcheck(
            "check", "--op", "neg", "--seed", i, "--shard", f"{i}/2", "--format", "json", "-o", tmp_path / f"{i}.json"
        )
    assert "not shards of one run" in gradcheck("merge", tmp_path / "1.json", tmp_path / "2.json").stderr


def test_what_a_baseline_notices_and_keeps(tmp_path):
    flags = ["--baseline", tmp_path / "known.json"]
    gradcheck("check", *flags, "--update-baseline", spec=[failing("b"), failing("a"), passing("c")])
    before = flags[1].read_text()
    changed = report("check", *flags, spec=[failing("a", "output"), failing("b"), inconclusive("c")])
    assert (changed["exit"], [case["baseline"] for case in changed["cases"]]) == (1, ["changed", "known", "unverified"])
    assert gradcheck("check", *flags, "--update-baseline", spec=[failing("b")]).returncode == 0
    assert flags[1].read_text() == before
    gradcheck("check", *flags, "--update-baseline", "--prune-baseline", spec=[failing("b")])
    assert [entry["name"] for entry in json.loads(flags[1].read_text())["failures"]] == ["b"]


def test_a_failed_write_leaves_the_old_baseline(tmp_path):
    flags = ["--baseline", tmp_path / "known.json", "--update-baseline"]
    gradcheck("check", *flags, spec=[failing("a")])
    before = flags[1].read_text()
    many = [failing(str(i)) for i in range(50)]
    done = gradcheck(
        "check", *flags, spec=many, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
    )
    with open("/dev/full", "w") as full:
        unprinted = gradcheck("check", *flags, spec=many, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, unprinted.returncode) == (2, 2)
    assert (flags[1].read_text(), os.listdir(tmp_path)) == (before, ["known.json"])


def test_stored_files_of_format_1_open_whole_and_newer_ones_are_refused(tmp_path):
    stored = json.loads((STORED / "report-1.json").read_text())
    for finding in (finding for case in stored["cases"] for finding in case["findings"]):
        finding["places"] = []
    assert json.loads(gradcheck("merge", STORED / "report-1.json", "--format", "json").stdout) == stored
    assert (
        gradcheck("check", "--baseline", STORED / "baseline-1.json", spec=[failing("a"), passing("c")]).returncode == 0
    )
    newer = tmp_path / "newer.json"
    newer.write_text('{"schema": 2}')
    for done in [
        gradcheck("merge", newer),
        gradcheck("check", "--baseline", newer, "--update-baseline", spec=[passing("c")]),
    ]:
        assert (done.returncode, "format version 2, newer than" in done.stderr) == (2, True)
    assert newer.read_text() == '{"schema": 2}'


def test_names_stay_text_in_every_format(tmp_path):
    name = '<a href="x">]]>&|\x1b[2J\n::error::[link](y) 名前 %0A ##[warning]'
    specs = [failing(name), passing("fine"), inconclusive("odd")]
    done = gradcheck("check", "--format", "junit", "--output", tmp_path / "report.xml", spec=specs)
    suite = ElementTree.parse(tmp_path / "report.xml").getroot().find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite[0].get("name").startswith('<a href="x">]]>&|\\x1b[2J\\x0a::error::[link](y) 名前')
    assert "1 pass, 1 fail" in done.stdout
    assert not any(text in done.stdout for text in ("\x1b", "\n::", "##["))

    (tmp_path / "a,b.jsonl").write_text("\n" + json.dumps(specs[0]))
    environment = {**os.environ, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    lines = gradcheck("check", "a,b.jsonl", "--format", "github", cwd=tmp_path, env=environment).stdout.splitlines()
    assert len(lines) == 2
    assert lines[0].startswith("::error file=a%2Cb.jsonl,line=2,title=")
    row = (tmp_path / "summary.md").read_text().strip().splitlines()[-1]
    assert (row.count("|"), "<" in row, "[" in row) == (4, False, False)
