"""`check_step` on real processes."""

import os
import re
import signal
import time

import alone
import gradcheck
import on_ranks
import pytest
import torch
import torch.distributed as dist
from judging import cases_in, hold_to_its_labels
from launcher import exit_codes, launched

CASES = cases_in(on_ranks)
# What ends in the middle of a collective leaves the process group unusable.
LAST_IN_THEIR_GROUP = [name for name in CASES if "one_rank" in name]


def judge(case):
    torch.manual_seed(0)
    step, model, options = case()
    result = gradcheck.check_step(step, model, **options)
    hold_to_its_labels(case, result)
    assert all(finding.ranks == getattr(case, "ranks", finding.ranks) != [] for finding in result.findings), str(result)


def test_steps_get_their_verdicts_on_every_rank():
    cases = [case for name, case in CASES.items() if name not in LAST_IN_THEIR_GROUP]
    assert exit_codes(lambda: list(map(judge, cases)), on_ranks.RANKS) == [0] * on_ranks.RANKS


def test_a_static_graph_goes_on_averaging_after_a_check_of_its_first_step():
    def work():
        torch.manual_seed(0)
        step, model, _ = on_ranks.right_ddp_with_a_static_graph()
        assert gradcheck.check_step(step, model)
        step()
        gradients = [None] * 2
        dist.all_gather_object(gradients, [parameter.grad.tolist() for parameter in model.parameters()])
        assert gradients[0] == gradients[1]

    assert exit_codes(work, 2) == [0, 0]


@pytest.mark.parametrize("name", LAST_IN_THEIR_GROUP)
def test_one_rank_that_goes_astray_ends_the_check_on_all(name):
    assert exit_codes(lambda: judge(CASES[name]), on_ranks.RANKS) == [0] * on_ranks.RANKS


def replicated(mishap=lambda: None):
    torch.manual_seed(0)
    model, x = torch.nn.parallel.DistributedDataParallel(alone.mlp()), on_ranks.own(4, 6)
    return alone.stepping(model, lambda: mishap() or model(x).square().mean())[:2]


@pytest.mark.parametrize(
    ("mishap", "kind", "message", "status"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crash", "rank 1 died", -signal.SIGKILL),
        (lambda: time.sleep(1000), "timeout", "on rank 1, the step did not return", 0),
    ],
    ids=["killed", "hung"],
)
def test_a_rank_that_dies_or_hangs_is_named_and_no_process_is_left(mishap, kind, message, status):
    def work():
        result = gradcheck.check_step(*replicated(lambda: dist.get_rank() == 1 and mishap()), timeout=4)
        assert [(finding.kind, finding.ranks) for finding in result.findings] == [(kind, [1])], str(result)
        assert re.search(message, str(result))

    def in_a_group_of_its_own():
        os.setpgid(0, 0)
        work()

    with launched(in_a_group_of_its_own, 3) as ranks:
        for rank in ranks:
            rank.join(60)
        assert [rank.exitcode for rank in ranks] == [0, status, 0]
        deadline = time.monotonic() + 10
        while any(map(is_running, ranks)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not any(map(is_running, ranks))


def is_running(rank):
    """Whether anything that the rank has started is."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat") as file:
                state, _, group = file.read().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(group) == rank.pid and state != "Z":
            return True
    return False


def test_ranks_that_were_given_different_things_get_an_error():
    def work():
        step, model = replicated()
        with pytest.raises(ValueError, match="seed"):
            gradcheck.check_step(step, model, seed=dist.get_rank())
        extra = {"extra": torch.ones(1, requires_grad=True)} if dist.get_rank() else {}
        with pytest.raises(ValueError, match="extra"):
            gradcheck.check_step(step, {"model": model, **extra})
        with pytest.raises(ValueError, match="different values of 1"):
            gradcheck.check_step(step, [model, on_ranks.own(2).requires_grad_()])
        gradcheck.assert_step(step, model)

    assert exit_codes(work, 2) == [0, 0]
