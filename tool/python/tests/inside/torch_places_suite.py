"""Places and stops in torch."""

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
        gradcheck.torch.gradcheck(lambda x: torch_places.Reverse.apply(x.sin()), torch.ones(2).double().requires_grad_())
