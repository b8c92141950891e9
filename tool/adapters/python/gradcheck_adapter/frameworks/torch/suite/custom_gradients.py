"""The ways to give a gradient of one's own. All other ops of PyTorch come from its own tables."""

from typing import Any

import torch


class _HiddenSine(torch.autograd.Function):
    """Autograd cannot follow its forward pass, so the gradient is right only if `backward` is used."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: torch.Tensor) -> torch.Tensor:
        return x.detach().sin()

    @staticmethod
    def setup_context(context: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, dy: torch.Tensor) -> torch.Tensor:
        return dy * context.saved_tensors[0].cos().conj()


GRADCHECK_OPS = {"torch.autograd.Function": lambda x: _HiddenSine.apply(x) * x}
