"""Lends PyTorch to a check in the user's own process. `stack` gives it back as it was."""

from __future__ import annotations

import contextlib
import dataclasses

import torch

from gradcheck_adapter.framework import Framework

from .triton import interpreter

PRODUCTS = [(backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")]


def put_precision_back(product: tuple[str, str], precision: str) -> None:
    torch._C._set_fp32_precision_setter(*product, "none")  # It then follows the more general switch, if it did before.
    if torch._C._get_fp32_precision_getter(*product) != precision:
        torch._C._set_fp32_precision_setter(*product, precision)


def use_full_float32(stack: contextlib.ExitStack) -> None:
    """Switches off the products that round float32 factors to TF32 or bfloat16. Since 2.9, torch has two sets of
    switches, and the older ones refuse to be read once the two disagree. Its test suite locks the public setters."""
    products = PRODUCTS if hasattr(torch._C, "_get_fp32_precision_getter") else []
    for product in products:
        stack.callback(put_precision_back, product, torch._C._get_fp32_precision_getter(*product))
    with contextlib.suppress(RuntimeError):
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    with contextlib.suppress(RuntimeError):
        stack.callback(torch._C._set_cudnn_allow_tf32, torch.backends.cudnn.allow_tf32)
        torch._C._set_cudnn_allow_tf32(False)
    for product in products:
        if torch._C._get_fp32_precision_getter(*product) != "none":
            torch._C._set_fp32_precision_setter(*product, "ieee")


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    # A kind of device lists no generator until the program has used it, so none is woken here.
    kinds = {torch.cuda, getattr(torch, torch.device(device).type)}
    generators = [torch.default_generator, *(g for kind in kinds for g in getattr(kind, "default_generators", ()))]
    for generator in generators:
        stack.callback(generator.set_state, generator.get_state())

    def seed(number: int) -> None:
        for generator in generators:
            generator.manual_seed(number)

    use_full_float32(stack)
    if torch.is_inference_mode_enabled():
        stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.enable_grad())
    interpreter.use_until_closed(stack)
    return dataclasses.replace(framework, seed=seed)
