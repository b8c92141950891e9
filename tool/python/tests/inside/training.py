"""The property that the suites of all frameworks share: checks between training steps change nothing."""

import random

import numpy as np


def assert_no_trace(start, seeds):
    """`start(seed)` gives (step, checks, weights): functions that train once and return the loss, that check
    something, and that return every array of the model."""

    def train(seed, has_checks):
        random.seed(seed)
        np.random.seed(seed)
        chooser = random.Random(seed)
        step, checks, weights = start(seed)
        history, made = [], 0
        for number in range(4):
            history.append((float(step()), random.random(), np.random.random()))
            for check in chooser.sample(checks, 2 if number == 1 else chooser.randint(0, 1)) if has_checks else ():
                result = check()
                assert result.verdict != "fail", str(result)
                made += 1
        assert made >= 2 or not has_checks
        return history, [np.asarray(array).tobytes() for array in weights()]

    for seed in seeds:
        plain = train(seed, False)
        assert len({loss for loss, _, _ in plain[0]}) == 4
        assert train(seed, True) == plain
