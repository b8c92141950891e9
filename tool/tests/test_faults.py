"""The recorded faults, their page and the README's figure. `scripts/testing/faults.py replay` runs every script."""

import faults
import pytest
from support import FRAMEWORKS, kinds, on, report


def test_the_page_and_the_figure_follow_the_corpus():
    advice = "run: .cache/tools/bin/python scripts/testing/faults.py page"
    assert faults.PAGE.read_text() == faults.current_page(), advice
    assert faults.README.read_text() == faults.current_readme(), advice


def test_a_cause_counts_once_for_all_its_ops_and_backends():
    groups = faults.causes_by_group()
    causes = [cause for group in groups.values() for cause in group]
    assert sum(map(len, causes)) == sum(len(faults.faults_of(target)) for target in FRAMEWORKS)
    (ties,) = [cause for cause in causes if any(fault.spec["name"] == "tfjs/reduce_max/ties" for fault in cause)]
    assert ties in groups[faults.SILENT]
    assert faults.row_of(ties)[:2] == ["tfjs, tfjs-wasm", "`reduce_max`, `reduce_min`"]


@pytest.mark.parametrize("target", FRAMEWORKS)
def test_the_recorded_faults_still_fail_as_noted(target):
    recorded = faults.faults_of(target)
    cases = report("check", *on(target), spec=[fault.spec for fault in recorded])["cases"]
    assert [(case["name"], kinds(case)[:1]) for case in cases] == [(f.spec["name"], [f.kind]) for f in recorded]
    assert all(case["findings"][0]["call"] for case in cases)


@pytest.mark.parametrize("target", FRAMEWORKS)
def test_repro_scripts_fail_by_themselves(target, tmp_path):
    one_of_each_kind = list({fault.kind: fault for fault in faults.faults_of(target)}.values())
    # TensorFlow takes seconds to start, twice for each script.
    assert faults.problems_in(one_of_each_kind[: 3 if target == "tensorflow" else None], tmp_path) == []
