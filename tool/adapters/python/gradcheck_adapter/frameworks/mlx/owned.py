"""The parameters of MLX modules."""

from __future__ import annotations

from typing import Any

import mlx.nn as nn

from gradcheck_adapter.framework import Native
from gradcheck_adapter.run.owned import Owned, reachable


class MlxOwned(Owned):
    is_functional = True

    def __init__(self, function: Any, taken: list[str]) -> None:
        from mlx.utils import tree_flatten

        super().__init__(function, taken)
        self.modules: list[tuple[Any, Any, dict[str, str]]] = []
        for path, module in reachable(function, lambda value: isinstance(value, nn.Module)):
            names = {key: self.add(path, key, array) for key, array in tree_flatten(module.trainable_parameters())}
            self.modules.append((module, module.parameters(), names))

    def start(self, inputs: dict[str, Native]) -> None:
        from mlx.utils import tree_map, tree_unflatten

        for module, state, names in self.modules:
            module.update(tree_map(lambda array: type(array)(array), state))
            if given := [(key, inputs[name]) for key, name in names.items() if name in inputs]:
                module.update(tree_unflatten(given))

    def restore(self) -> None:
        for module, state, _ in self.modules:
            module.update(state)
