"""Repeats TensorFlow's random draws without seeding it. Its streams live in cached kernels, which `set_seed` drops
and any draw moves on. So for the time of a check, each stateful random op runs as its stateless twin."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_random_ops

from gradcheck_adapter.errors import Unsupported
from gradcheck_adapter.framework import Framework, Function, Native

raw = tf.raw_ops
TWINS: dict[str, Function] = {
    "random_uniform": raw.StatelessRandomUniform,
    "random_uniform_int": raw.StatelessRandomUniformInt,
    "random_standard_normal": raw.StatelessRandomNormal,
    "truncated_normal": raw.StatelessTruncatedNormal,
    "multinomial": raw.StatelessMultinomial,
    "random_shuffle": lambda value, seed: tf.random.experimental.stateless_shuffle(value, seed),
    "random_gamma": lambda shape, alpha, seed: raw.StatelessRandomGammaV2(
        shape=tf.concat([shape, tf.shape(alpha, shape.dtype)], 0), seed=seed, alpha=alpha
    ),
    "random_poisson_v2": lambda shape, rate, dtype, seed: raw.StatelessRandomPoisson(
        shape=tf.concat([shape, tf.shape(rate, shape.dtype)], 0), seed=seed, lam=rate, dtype=dtype
    ),
    "parameterized_truncated_normal": lambda stdevs, **rest: raw.StatelessParameterizedTruncatedNormal(
        stddevs=stdevs, **rest
    ),
}
KERAS_SEEDS = "global_seed_generator"


def keras_state() -> Any:
    return sys.modules.get("keras.src.backend.common.global_state")


class Draws:
    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.number = self.count = 0
        self.has_drawn = False
        self.uses_generator = True
        self.must_reseed = False

    def stateless(self, name: str, stateful: Function) -> Function:
        signature = inspect.signature(stateful)

        def draw(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self.thread or not tf.executing_eagerly():
                return stateful(*args, **kwargs)
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            given = {key: value for key, value in call.arguments.items() if key not in ("seed", "seed2", "name")}
            self.count, self.has_drawn = self.count + 1, True
            return TWINS[name](**given, seed=[self.number, self.count])

        return draw

    def seed(self, number: int) -> None:
        if self.must_reseed:
            tf.random.set_seed(number)
        self.number, self.count = number, 0
        if self.uses_generator:
            tf.random.get_global_generator().reset_from_seed(number)
        if keras := keras_state():
            keras.set_global_attribute(KERAS_SEEDS, None)  # The next comes from Python's generator.

    def learn(self, run: Callable[[], list[Native] | None]) -> None:
        """`run` gives None if the function throws."""
        was_eager, state = tf.config.functions_run_eagerly(), tf.random.get_global_generator().state

        def outputs() -> list[bytes]:
            self.seed(0)
            return [np.asarray(y).tobytes() for y in run() or () if isinstance(y, tf.Tensor)]

        self.seed(0)
        unused = state.numpy().tolist()
        # A graph would hide its draws, and only a function that has none goes back to being one.
        tf.config.run_functions_eagerly(True)
        runs_eagerly = run() is not None
        tf.config.run_functions_eagerly(was_eager or (runs_eagerly and self.has_drawn))
        self.must_reseed = outputs() != outputs()  # As for a loaded graph that draws. There is no other way then.
        self.uses_generator = state.numpy().tolist() != unused
        self.seed(0)

    def unless_drawing(self, tool: Function) -> Function:
        def guarded(*args: Any) -> Any:
            if self.has_drawn:
                raise Unsupported("the function draws random numbers, and a graph would move the program's streams on")
            return tool(*args)

        return guarded


def use_full_float32(stack: contextlib.ExitStack) -> None:
    switch = tf.config.experimental.enable_tensor_float_32_execution
    stack.callback(switch, tf.config.experimental.tensor_float_32_execution_enabled())
    switch(False)


def lend(stack: contextlib.ExitStack, framework: Framework, device: str) -> Framework:
    use_full_float32(stack)
    # There is no public way to read the seed, or the generator of the ops' seeds.
    eager, draws = context.context(), Draws()
    saved = {key: copy.copy(value) for key, value in vars(eager).items() if key in ("_seed", "_rng")}
    stack.callback(vars(eager).update, saved)
    generator = tf.random.get_global_generator()
    stack.callback(generator.reset, generator.state.numpy())
    if keras := keras_state():
        stack.callback(keras.set_global_attribute, KERAS_SEEDS, keras.get_global_attribute(KERAS_SEEDS))
    stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
    for name in TWINS:
        stateful = getattr(gen_random_ops, name)
        stack.callback(setattr, gen_random_ops, name, stateful)
        setattr(gen_random_ops, name, draws.stateless(name, stateful))
    tools = {**framework.tools, **{way: draws.unless_drawing(framework.tools[way]) for way in ("compile", "vmap")}}
    return dataclasses.replace(framework, seed=draws.seed, needs_no_seed=None, learn=draws.learn, tools=tools)
