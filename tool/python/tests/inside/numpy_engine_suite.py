"""The engine starts once in a process, and leaves nothing behind."""

import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gradcheck
import numpy as np
import pytest

CHECK = "gradcheck.assert_grads(np.sin, np.ones(3), vjp=lambda dy, x: dy * np.cos(x))"


def check(size=3, function=np.sin):
    return gradcheck.check(function, np.linspace(0.1, 1, size), vjp=lambda dy, x: dy * np.cos(x))


def children(pid="self"):
    return sorted(
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    )


def holdings():
    """Of this process and its engine: kB of memory, threads and open files."""
    gc.collect()
    pids = ["self", *children()]
    lines = [line.split() for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    counts = [sum(len(os.listdir(f"/proc/{pid}/{folder}")) for pid in pids) for folder in ("task", "fd")]
    return sum(int(line[1]) for line in lines if line[0] == "RssAnon:"), *counts


def test_a_thousand_checks_leave_memory_threads_and_files_flat():
    def run(count):
        verdicts = {check(1 + n % 40, np.sin if n % 5 else np.tanh).verdict for n in range(count)}
        assert verdicts == {"pass", "fail"}

    run(200)
    engines, (memory, *counts) = children(), holdings()
    run(1000)
    later, *later_counts = holdings()
    assert (children(), later_counts) == (engines, counts)
    assert later - memory < 1024


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_both_sides_of_a_fork_go_on():
    assert check()
    engines = children()
    if (child := os.fork()) == 0:
        os._exit(0 if all(check() for _ in range(20)) else 1)
    assert all(check() for _ in range(20))
    assert os.waitpid(child, 0)[1] == 0
    assert children() == engines


def test_a_check_after_ctrl_c_works():
    calls = []

    def interrupted(x):
        calls.append(x)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return np.sin(x)

    with pytest.raises(KeyboardInterrupt):
        check(function=interrupted)
    assert check()
    assert len(children()) == 1


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_no_process_is_left(ending):
    code = f"import gradcheck, numpy as np, os; {CHECK}; print(flush=True); input(); {ending}"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        [engine] = children(program.pid)
        program.communicate(b"\n")
    deadline = time.monotonic() + 30
    while is_running(engine) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(engine)
