"""`watch --step` from the inside, so that one process serves all loops."""

import loops
import pytest
import torch
from gradcheck._result import Result
from gradcheck._step import ask_engine, no_spec, read_options
from gradcheck_adapter.frameworks.torch.step.watch import StepWatcher
from judging import cases_in, hold_to_its_labels


def watched(loop, number):
    """The loop's model, and the result of its step."""
    cases = []
    options = read_options(getattr(loop, "options", {}))
    StepWatcher(number, lambda case_of: cases.append(case_of(ask_engine, options, set())), lambda: False).install()
    torch.manual_seed(0)
    model = loop()
    report = {"schema": 1, "target": {"name": "torch"}}
    return model, Result.of(report, {**cases[0], "name": "step", "op": "step"}, ("", 0), no_spec)


@pytest.mark.parametrize(("name", "loop"), cases_in(loops).items())
def test_a_loop_gets_its_verdict_and_trains_as_it_did(name, loop):
    torch.manual_seed(0)
    plain, state = loop().state_dict(), torch.get_rng_state()
    model, result = watched(loop, 3)
    hold_to_its_labels(loop, result, "behind_a_cut" in name)
    torch.testing.assert_close(model.state_dict(), plain, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_first_step_can_be_checked():
    assert watched(loops.right_convnet, 1)[1].verdict == "pass"
