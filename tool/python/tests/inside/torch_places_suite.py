"""Places and stops in torch."""

import functools
import itertools

import gradcheck
import gradcheck.torch
import pytest
import torch
import torch_places
from judging import cases_in, hold_to_its_labels


@pytest.mark.parametrize(("name", "case"), cases_in(torch_places).items())
def test_a_model_gets_its_verdict_and_its_places(name, case):
    torch.manual_seed(0)
    fn, args, options = case()
    hold_to_its_labels(case, gradcheck.check(fn, *args, **options))


def test_one_fault_is_one_block_however_many_parameters_it_spoils():
    fn, args, _ = torch_places.wrong_detached_mean()
    result = gradcheck.check(fn, *args)
    assert len(result.findings) > 1
    assert str(result).count(": fail: ") == 1


def test_a_stop_that_matches_no_cut_is_an_error():
    fn, args, _ = torch_places.right_stop_by_name()
    with pytest.raises(ValueError, match="did you mean 'straight_through'"):
        gradcheck.check(fn, *args, stops=["strait_through"])


def test_a_nan_is_shown_with_the_input_there():
    result = gradcheck.check(lambda x: torch.where(x > 0, x.sqrt(), x), torch.tensor([1.0, -2.5]))
    assert "-2.5" in str(result)


def test_the_drop_in_names_the_line():
    with pytest.raises(RuntimeError, match=r"torch_places.py:\d+ in Reverse.backward"):
        gradcheck.torch.gradcheck(
            lambda x: torch_places.Reverse.apply(x.sin()), torch.ones(2).double().requires_grad_()
        )


def test_a_name_for_an_apply_is_seen_and_left_as_it_was():
    held = {"reverse": torch_places.Reverse.apply}
    before = held["reverse"], vars(torch.autograd.Function)["apply"]
    result = gradcheck.check(lambda x: held["reverse"](x.sin()), torch.ones(2))
    assert [place["function"] for place in result.findings[0].places] == ["Reverse.backward"]
    assert held["reverse"] is before[0] and vars(torch.autograd.Function)["apply"] is before[1]


def test_a_function_may_wrap_a_builtin():
    assert gradcheck.check(functools.wraps(torch.sin)(lambda *args: torch.sin(*args)), torch.ones(2))


class Deep(torch.nn.Module):
    """It has 48 parameter tensors and a hundred thousand kinks, and counts its calls."""

    def __init__(self, calls):
        super().__init__()
        layers = [[torch.nn.Linear(112, 112), torch.nn.LayerNorm(112), torch.nn.ReLU()] for _ in range(12)]
        self.layers, self.calls = torch.nn.Sequential(*sum(layers, [])), calls

    def forward(self, x, mask):
        next(self.calls)
        return self.layers(x).masked_fill(mask == 0, 0)


def deep_model():
    torch.manual_seed(0)
    return Deep(itertools.count()), torch.randn(80, 112), torch.randint(2, (80, 112)).float()


def test_a_right_model_costs_no_calls_for_each_parameter_and_may_take_a_mask_of_floats():
    model, *args = deep_model()
    assert gradcheck.assert_grads(model, *args).resolution < 0.02
    assert next(model.calls) < 150


@pytest.mark.parametrize("name", ["0.weight", "16.bias", "33.weight"])
def test_one_entry_that_is_off_by_a_typical_tenth_fails_a_model(name):
    model, *args = deep_model()

    def spoil(gradient):
        gradient = gradient.contiguous().clone()
        gradient.view(-1)[7] += gradient.view(-1)[8] / 10
        return gradient

    model.layers.get_parameter(name).register_hook(spoil)
    result = gradcheck.check(model, *args)
    assert [(f.input, f.index[-1], f.places[0]["function"]) for f in result.findings] == [
        (f"layers.{name}", 7, "spoil")
    ]


def test_a_search_that_stops_early_says_so_and_still_places_both_faults():
    def first(module, args, y):
        return (y + y.detach()) / 2

    def second(gradient):
        return -gradient

    model, *args = deep_model()
    model.layers[8].register_forward_hook(first)
    model.layers[33].bias.register_hook(second)
    result = gradcheck.check(model, *args)
    assert "gradients not examined" in str(result)
    own = "second" if result.findings[0].input == "layers.33.bias" else "first"
    assert result.findings[0].places[0]["function"] == own
    assert {place["function"] for finding in result.findings for place in finding.places} == {"first", "second"}
    assert max(map(len, str(result).splitlines())) < 300
    assert next(model.calls) < 900
