"""`check_step` in one process."""

import copy
import itertools
import signal

import alone
import gradcheck
import pytest
import torch
from judging import cases_in, hold_to_its_labels

HAVE_NO_LINE = (
    "accumulation",
    "kernel_outside_torch",  # It rounds to float32, which hides the short steps of the search.
    "clip",
    "batch_norm",
    "scaled",
    "underflows",
    "never_calls",
    "constant",
    "draws",
    "copy",
)


@pytest.mark.parametrize(("name", "case"), cases_in(alone).items())
def test_a_step_gets_its_verdict_and_leaves_no_trace(name, case):
    torch.manual_seed(0)
    step, model, options = case()
    state = torch.nn.ModuleList([model] if isinstance(model, torch.nn.Module) else []).state_dict()
    before, draws = copy.deepcopy(state), torch.get_rng_state()
    result = gradcheck.check_step(step, model, **options)
    has_line = name.startswith("wrong") and not any(word in name for word in HAVE_NO_LINE)
    hold_to_its_labels(case, result, has_line)
    torch.testing.assert_close(state, before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), draws)


def trained():
    torch.manual_seed(0)
    step, model, _ = alone.right_convnet()
    optimizer = torch.optim.Adam(model.parameters())
    step()
    optimizer.step()
    return step, model, optimizer


def state_of(model, optimizer):
    gradients = [parameter.grad for parameter in model.parameters()]
    return copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"], gradients, torch.get_rng_state()])


@pytest.mark.parametrize("run", [1, 2, 3, 5])
def test_ctrl_c_leaves_the_model_and_the_optimizer_as_they_were(run):
    step, model, optimizer = trained()
    before, runs = state_of(model, optimizer), itertools.count(1)

    def interrupted():
        loss = step()
        if next(runs) == run:
            signal.raise_signal(signal.SIGINT)
        return loss

    with pytest.raises(KeyboardInterrupt):
        gradcheck.check_step(interrupted, model, optimizer=optimizer)
    torch.testing.assert_close(state_of(model, optimizer), before, rtol=0, atol=0)
    gradcheck.assert_step(step, model, optimizer=optimizer)


def reading(model, batches):
    return alone.stepping(model, lambda: model(next(batches)).square().mean())[0]


MISUSES = {
    "returned None": lambda step, model, optimizer: lambda: step() and None,
    "one real number.*shape": lambda step, model, optimizer: lambda: step() * torch.ones(2),
    r"calls Adam.step\(\)": lambda step, model, optimizer: lambda: (step(), optimizer.step())[0],
    "must not read a new batch": lambda step, model, optimizer: reading(model, iter(torch.randn(50, 4, 3, 12, 12))),
    "has run out": lambda step, model, optimizer: reading(model, iter(torch.randn(1, 4, 3, 12, 12))),
}


@pytest.mark.parametrize("message", MISUSES)
def test_bad_use_is_named_and_changes_nothing(message):
    step, model, optimizer = trained()
    misused = MISUSES[message](step, model, optimizer)
    before = state_of(model, optimizer)
    with pytest.raises(ValueError, match=message):
        gradcheck.check_step(misused, model, optimizer=optimizer)
    torch.testing.assert_close(state_of(model, optimizer), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stops": ["nowhere"]}, "nowhere"),
        ({"tolerance": -1}, "tolerance"),
        ({"tolerence": 0.1}, "no such option"),
        ({"optimizer": "adam"}, "expected a torch optimizer"),
        ({"loss": 1.5}, "expected a function"),
    ],
)
def test_a_bad_option_is_named(options, message):
    step, model, _ = trained()
    with pytest.raises((TypeError, ValueError), match=message):
        gradcheck.check_step(step, model, **options)


def test_the_number_of_runs_does_not_grow_with_the_number_of_tensors():
    def runs_for(depth):
        torch.manual_seed(0)
        layers = [layer for _ in range(depth) for layer in (torch.nn.Linear(16, 16), torch.nn.LayerNorm(16))]
        step, model, _ = alone.classifying(alone.mlp(*layers))
        runs = []
        gradcheck.assert_step(lambda: runs.append(1) or step(), model)
        return len(runs)

    assert runs_for(30) <= runs_for(1) + 4 <= 24
