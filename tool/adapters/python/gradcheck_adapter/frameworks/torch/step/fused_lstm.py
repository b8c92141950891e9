"""On a CPU, a recorded LSTM is a pair of fused kernels that have no float64. torch's plain LSTM is their oracle."""

from __future__ import annotations

from typing import Any

import torch

from gradcheck_adapter.framework import Native

FORWARD, BACKWARD = torch.ops.aten.mkldnn_rnn_layer.default, torch.ops.aten.mkldnn_rnn_layer_backward.default
INPUTS = 7  # Both take the sequence, two weights, two biases and two states first.


def layer(inputs: Any, is_reversed: bool, has_biases: bool) -> list[Native]:
    x, *weights, h, c = inputs
    states = [state.reshape(1, *state.shape[-2:]) for state in (h, c)]
    settings = 1, 0.0, False, False, False  # One layer, with no dropout, in one direction, and time first.
    y, *states = torch.lstm(
        x.flip(0) if is_reversed else x, states, weights[: 4 if has_biases else 2], has_biases, *settings
    )
    return [y.flip(0) if is_reversed else y, *states]


def forward(*args: Any) -> list[Native]:
    return layer(args[:INPUTS], is_reversed=args[7], has_biases=args[12])


def backward(*args: Any) -> Any:
    inputs = [tensor.detach().requires_grad_() for tensor in args[:INPUTS]]
    with torch.enable_grad():
        outputs = layer(inputs, is_reversed=args[13], has_biases=args[17])
        total = sum((y * dy.reshape(y.shape)).sum() for y, dy in zip(outputs, args[10:13]) if dy is not None)
    return torch.autograd.grad(total, inputs, allow_unused=True)


ORACLES = {FORWARD: forward, BACKWARD: backward}
