"""The variables of TensorFlow code."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from gradcheck_adapter.framework import Function, Native
from gradcheck_adapter.run.owned import Owned, reachable


class TensorFlowOwned(Owned):
    def __init__(self, function: Any, taken: list[str]) -> None:
        super().__init__(function, taken)
        self.function = function
        self.saved: dict[int, tuple[Native, Native]] = {}
        self.bound: set[int] = set()
        self.wrappers: dict[int, Any] = {}  # A variable of Keras 3 wraps one of TensorFlow.
        self.search()

    def search(self) -> None:
        def is_wanted(value: Any) -> bool:
            return (
                isinstance(value, (tf.Variable, tf.Module, tf.random.Generator))
                or type(value).__module__.startswith("keras.")
                or hasattr(type(value), "trainable_variables")
            )

        for path, found in reachable(self.function, is_wanted):
            if isinstance(found, tf.Variable):
                self.adopt(path, "", found)
            elif isinstance(found, tf.random.Generator):
                self.adopt(path, "", found.state)
            else:
                layers = found._flatten_layers() if hasattr(found, "_flatten_layers") else [found]
                self.is_unbuilt |= not all(
                    getattr(layer, "built", not isinstance(layer, tf.Module)) for layer in layers
                )
                attributes = {id(value): key for key, value in vars(found).items()}
                for variable in getattr(found, "variables", [found] if hasattr(found, "value") else []):
                    name = attributes.get(id(variable)) or getattr(variable, "path", variable.name).split(":")[0]
                    is_wrapped = not type(variable).__module__.startswith("tensorflow.")
                    if is_wrapped:
                        self.wrappers[id(variable.value)] = variable
                    self.adopt(path, name.lstrip("_"), variable.value if is_wrapped else variable)

    def adopt(self, path: str, name: str, variable: Native) -> None:
        if id(variable) not in self.saved:
            self.saved[id(variable)] = variable, tf.identity(variable.read_value())
            if variable.trainable and (variable.dtype.is_floating or variable.dtype.is_complex):
                self.add(path, name, variable)

    def keep_used(self, run: Function) -> None:
        with tf.GradientTape() as tape:
            run()
        self.search()  # A Keras layer makes its variables in its first call.
        for variable in tape.watched_variables():
            self.adopt("", variable.name.split(":")[0], variable)
        self.keep_only({id(variable) for variable in tape.watched_variables()})

    def value(self, name: str) -> Native:
        return self.saved[id(self.parameters[name])][1]

    def bind(self, inputs: dict[str, Native], wrt: list[str]) -> dict[str, Native]:
        given = {name: variable for name, variable in self.parameters.items() if name in inputs}
        self.bound = {id(variable) for variable in given.values()}
        self.unwrap()
        for name, variable in given.items():
            if inputs[name].dtype != variable.dtype and id(variable) in self.wrappers:
                given[name] = tf.Variable(inputs[name])
                self.wrappers[id(variable)]._value = given[name]
            else:
                variable.assign(inputs[name])  # A variable cannot change its dtype, so this refuses another.
        return {**inputs, **given}

    def unwrap(self) -> None:
        for key, wrapper in self.wrappers.items():
            wrapper._value = self.saved[key][0]

    def start(self, inputs: dict[str, Native]) -> None:
        for key, (variable, value) in self.saved.items():
            if key not in self.bound:
                variable.assign(value)

    def restore(self) -> None:
        self.unwrap()
        self.bound = set()
        self.start({})
