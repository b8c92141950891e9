"""Workers that misbehave."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import PROGRAM, gradcheck, kinds, on, report

OPS = """import os, signal, time
from neighbour import SLOPE

def fine(x): return SLOPE * x
def fine_vjp(dy, x):
    print("{noise" * 10000)
    return {"x": SLOPE * dy}
def dies(x): os.kill(os.getpid(), signal.SIGKILL)
def hangs(x):
    with open(os.path.join(os.path.dirname(__file__), "pid"), "w") as file:
        file.write(str(os.getpid()))
    time.sleep(1000)
def throws(x): return x
def throws_vjp(dy, x): return 1 // 0
def overwrites(x): return 2 * x
def overwrites_vjp(dy, x):
    dy *= 2
    return {"x": dy}
def softmax(x, temperature): return x / temperature
def softmax_vjp(dy, x, temperature): return {"x": dy / temperature}
def exp(x): return 1 + x
def exp_vjp(dy, x): return {"x": dy}
"""


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "neighbour.py").write_text("SLOPE = 3")
    (tmp_path / "ops.py").write_text(OPS)
    return [*on(f"numpy:{tmp_path}/ops.py"), "-j", "1"]


def specs(*ops):
    return [{"op": op, "inputs": {"x": [1.0, 2.0]}} for op in ops]


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rsplit(") ", 1)[1][0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_mishap_costs_one_case(flags):
    cases = report(
        "check", *flags, "--timeout", 2, spec=specs("dies", "fine", "hangs", "throws", "overwrites", "fine")
    )["cases"]
    assert [kinds(c) or c["verdict"] for c in cases] == [
        ["crash"],
        "pass",
        ["timeout"],
        ["gradient_throws"],
        ["mutates_input"],
        "pass",
    ]
    assert "in throws_vjp" in cases[3]["findings"][0]["traceback"]
    assert "gradcheck_adapter" not in cases[3]["findings"][0]["traceback"]


@pytest.mark.parametrize(("start_up", "call", "workers"), [(5, 0, 1), (0, 0.04, 2)])
def test_a_further_worker_starts_only_for_work_that_outlasts_its_start_up(tmp_path, start_up, call, workers):
    (tmp_path / "ops.py").write_text(f"""import time
print("started", file=open("log", "a"))
time.sleep({start_up})
def twice(x):
    time.sleep({call})
    return 2 * x
def twice_vjp(dy, x): return {{"x": 2 * dy}}
""")
    flags = ["--target", "numpy:ops.py", "--python", sys.executable, "-j", 2]
    assert report("check", *flags, spec=specs("twice") * 12, cwd=tmp_path)["summary"]["pass"] == 12
    assert (tmp_path / "log").read_text().split() == ["started"] * workers


def test_a_catalogue_name_is_held_to_the_reference_only_with_its_arguments(flags):
    cases = report("check", *flags, spec=[*specs("exp"), {**specs("softmax")[0], "attrs": {"temperature": 2.0}}])[
        "cases"
    ]
    assert [kinds(case) or case["verdict"] for case in cases] == [["wrong_forward"], "pass"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker(flags, tmp_path, number):
    (tmp_path / "s.json").write_text(json.dumps(specs("fine", "hangs")))
    with subprocess.Popen(
        [PROGRAM, "check", tmp_path / "s.json", *flags, "--format", "json"], stdout=subprocess.PIPE
    ) as run:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        os.kill(run.pid, number)
        printed = run.communicate()[0]
    wait_for(lambda: not is_running((tmp_path / "pid").read_text()))
    if number == signal.SIGINT:
        assert (run.returncode, json.loads(printed)["summary"]["pass"]) == (130, 1)


def test_an_error_at_import_shows_the_users_traceback(flags, tmp_path):
    (tmp_path / "neighbour.py").write_text("raise ValueError('no slope')")
    done = gradcheck("check", *flags, spec=specs("fine"))
    assert (done.returncode, 'neighbour.py", line 1' in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("headers", "code", "words"),
    [
        (['{"protocol": 2}'], 2, "speaks protocol 2"),
        ([], 2, "before its greeting"),
        (
            ['{"protocol": 1, "name": "w", "dtypes": ["float64"], "ops": {"f": {}}}', "{}", '{"answers": 1}'],
            1,
            "breaks the protocol",
        ),
    ],
)
def test_a_worker_that_breaks_the_protocol(tmp_path, headers, code, words):
    (tmp_path / "w.py").write_text(
        f"import os, struct\nfor h in {headers!r}:\n    os.write(3, struct.pack('<QQ', len(h), 0) + h.encode())\n"
        f"while {bool(headers)} and os.read(3, 9999): pass"
    )
    done = gradcheck("check", "--target", f"exec:{sys.executable} {tmp_path}/w.py", spec=specs("f"))
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True)


BUSY = """import os, struct, sys, time
def send(header): os.write(3, struct.pack("<QQ", len(header), 0) + header)
send(b'{"protocol": 1, "name": "w", "dtypes": ["float64"], "ops": {"f": {}}}')
os.read(3, 9999)
open("pid", "w").write(str(os.getpid()))
if sys.argv[1] == "segfault": os.kill(os.getpid(), 11)
if sys.argv[1] == "close": os.close(3)
time.sleep(1000)
"""


@pytest.mark.parametrize("target", ["exec:PYTHON w.py hang", "exec:PYTHON w.py hang | cat", "tfjs:ops.js"])
def test_a_busy_worker_dies_with_the_tool(tmp_path, target):
    (tmp_path / "w.py").write_text(BUSY)
    (tmp_path / "ops.js").write_text(
        "exports.f = () => { require('fs').writeFileSync('pid', `${process.pid}`); for (;;); };"
    )
    (tmp_path / "s.json").write_text(json.dumps(specs("f")))
    flags = on(target) if target.startswith("tfjs") else ["--target", target.replace("PYTHON", sys.executable)]
    with subprocess.Popen([PROGRAM, "check", "s.json", *flags], cwd=tmp_path) as run:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        run.kill()
    wait_for(lambda: not is_running((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("PYTHON w.py segfault", "SIGSEGV"),
        ("(PYTHON w.py segfault); exit $?", "SIGSEGV"),
        ("cd . && MODE='a; b' PYTHON w.py close 2>&1", "closed its channel"),
    ],
)
def test_the_shell_hides_nothing(tmp_path, command, words):
    (tmp_path / "w.py").write_text(BUSY)
    target = "exec:" + command.replace("PYTHON", sys.executable)
    (finding,) = report("check", "--target", target, "--timeout", 20, spec=specs("f"), cwd=tmp_path)["cases"][0][
        "findings"
    ]
    assert (finding["kind"], words in finding["message"]) == ("crash", True)


def test_ctrl_c_stops_the_parsing_of_a_large_spec():
    """The spec's last byte is wrong, so a parser that went on to the end would report that."""
    with subprocess.Popen([PROGRAM, "check", "-"], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdin.write(b'{"op": "neg", "inputs": {"x": [' + b"1.5," * 10_000_000 + b"?")
        run.stdin.close()
        time.sleep(0.1)
        run.send_signal(signal.SIGINT)
        assert (run.stderr.read(), run.wait()) == (b"", 130)


def test_fuzz_starts_no_call_after_its_time_and_overtime(tmp_path):
    (tmp_path / "ops.py").write_text("""import time
def neg(x):
    print(time.monotonic(), file=open("calls", "a"))
    time.sleep(0.4)
    return -x
def neg_vjp(dy, x): return {"x": dy}
""")
    result = report("fuzz", *on("numpy:ops.py"), "--time", 3, "-j", 1, cwd=tmp_path)
    calls = [float(line) for line in (tmp_path / "calls").read_text().split()]
    assert (result["exit"], calls[-1] - calls[0] < 15) == (1, True)
