"""Ops that a short cut could misjudge. Model-written."""

import os
import random
import threading

import numpy as np
import torch

kept = []
scratch = {}
busy = {}


def with_backward(backward):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, dy):
            return backward(ctx.saved_tensors[0], dy)

    return Square.apply


def one_gradient_buffer(x):
    def backward(x, dy):
        return torch.mul(2 * x, dy, out=scratch.setdefault(x.shape, torch.empty(x.shape, dtype=x.dtype)))

    return with_backward(backward)(x)


def saves_in_a_queue(x):
    pending = scratch.setdefault("pending", [])
    if x.requires_grad:
        pending.append(x.detach())
    return with_backward(lambda x, dy: 2 * (pending.pop(0) if pending else x) * dy)(x)


def dies_of_views(x):
    return x * x if x.is_contiguous() else os.abort()


def dies_of_a_zero_dy(x):
    return with_backward(lambda x, dy: 2 * x * dy if dy.any() else os.abort())(x)


def throws_for_a_zero_dy(x):
    return with_backward(lambda x, dy: 2 * x * dy * (1 // int(dy.any())))(x)


def flushes_a_small_contiguous_dy(x):
    return with_backward(lambda x, dy: 2 * x * (dy * (dy.abs() > 1e-3) if dy.is_contiguous() else dy))(x)


def keeps_its_inputs(x):
    assert all(torch.equal(view, copy) for view, copy in kept), "an earlier input was written to"
    view = x.detach()[1:]
    kept.append((view, view.clone()))
    return x * x


def noisy(x, source):
    return x * x * (1 + (random.random() if source == "python" else np.random.rand()))


def squares(**xs):
    return [x * x for x in xs.values()]


def churn():
    while True:
        for key in range(500):
            busy[key] = key
        busy.clear()


def beside_a_thread(x):
    if "thread" not in scratch:
        scratch["thread"] = threading.Thread(target=churn, daemon=True)
        scratch["thread"].start()
    return x * x * (1 + 0 * len(busy))
