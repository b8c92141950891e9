import runpy
from pathlib import Path

import pytest
from support import on, report

FILE = Path(__file__).with_name("hard_ops.py")
OPS = runpy.run_path(str(FILE))


def verdicts(cases, *flags):
    return {
        case["name"]: case["verdict"] for case in report("check", *on(f"numpy:{FILE}"), *flags, spec=cases)["cases"]
    }


@pytest.mark.parametrize("flags", [["--seed", "1"], ["--seed", "2"], ["--seed", "3", "--mode", "full"]])
def test_faulty_ops_fail_and_right_ones_do_not(flags):
    assert {name: verdict for name, verdict in verdicts(OPS["FAULTY"], *flags).items() if verdict != "fail"} == {}
    doubted = {name: verdict for name, verdict in verdicts(OPS["RIGHT"], *flags).items() if verdict != "pass"}
    assert "fail" not in doubted.values()
    assert len(doubted) <= len(OPS["RIGHT"]) / 10, doubted


@pytest.mark.parametrize("order", [1, 2])
def test_twenty_thousand_right_cases(order):
    result = report("check", "--op", "*", "--runs", 190, "--order", order)
    summary = result["summary"]
    assert (result["exit"], summary["fail"], summary["unsupported"]) == (0, 0, 0)
    assert summary["pass"] > 20000
    assert summary["inconclusive"] < summary["pass"] / 100
