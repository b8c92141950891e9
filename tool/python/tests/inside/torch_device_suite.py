"""What a check borrows of a GPU's state, with stand-ins for the devices."""

import contextlib
import os

import gradcheck
import pytest
import torch

backends = torch.backends
SWITCHES = [
    "cuda.matmul.allow_tf32",
    "cudnn.allow_tf32",
    "fp32_precision",
    "cuda.matmul.fp32_precision",
    "cudnn.conv.fp32_precision",
    "mkldnn.matmul.fp32_precision",
]
SETTINGS = ["pass", "torch.set_float32_matmul_precision('medium')", "backends.cuda.matmul.allow_tf32 = True"]
if hasattr(backends, "fp32_precision"):
    SETTINGS += ["backends.fp32_precision = 'tf32'", "backends.cuda.matmul.fp32_precision = 'tf32'"]


def switches():
    values = {}
    for name in SWITCHES:
        with contextlib.suppress(AttributeError, RuntimeError):
            values[name] = eval(f"backends.{name}")
    return values


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("setting", SETTINGS)
def test_tf32_is_off_for_the_check_alone(setting):
    if child := os.fork():  # No setting can be taken back whole.
        assert os.waitpid(child, 0)[1] == 0
        return
    is_right = False
    try:
        exec(setting)
        backends.disable_global_flags()
        before, seen = switches(), {}
        gradcheck.assert_grads(lambda x: seen.update(switches()) or x.sin(), torch.ones(2))
        seen.pop("fp32_precision", None)
        is_right = switches() == before and set(seen.values()) <= {False, "none", "ieee"}
        print(before, seen, switches(), flush=True)
    finally:
        os._exit(not is_right)


def test_each_gpus_generator_is_seeded_and_put_back(monkeypatch):
    generators = (torch.Generator().manual_seed(1), torch.Generator().manual_seed(2))
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    before = [generator.get_state() for generator in generators]

    def noisy(x):
        for device in range(2):
            x = x.sin() * torch.rand(x.shape, generator=torch.cuda.default_generators[device])
        return x

    gradcheck.assert_grads(noisy, torch.ones(3))
    assert all(torch.equal(generator.get_state(), state) for generator, state in zip(generators, before))
