"""A layer under test: its library, random weights and its reference."""

import numpy as np
import pytest

from harness.compare import find_different_bits, find_wrong_rows
from support.instance import Instance
from support.memory import DTYPES


def report(problems):
    """Fails with the problems that are not None, each after its label."""
    __tracebackhide__ = True
    lines = [f"{label}: {problem}" for label, problem in problems.items() if problem]
    if len(lines) > 3:
        labels = [str(label) for label, problem in problems.items() if problem]
        lines[2:-1] = [f"also wrong: {'; '.join(labels[2:-1])}"]
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)


def assert_same_bits(actual, expected):
    report({name: find_different_bits(actual[name], expected[name]) for name in expected})


class Subject(Instance):
    def __init__(self, layer, library, memory):
        super().__init__(library, memory)
        self.layer = layer
        self.random = np.random.default_rng(0)
        self.arrays = {}
        if layer.draw_weights:
            self.change_weights(**layer.draw_weights(self.random))
        else:
            self.change_weights(**{spec.name: self._draw_weight(spec) for spec in library.weights})

    def change_weights(self, **arrays):
        self.arrays |= arrays
        self.set_weights(self.arrays)

    def draw_inputs(self, num_tokens):
        return self.layer.draw_inputs(self.random, self.library.inputs, self.arrays, num_tokens)

    def find_errors(self, inputs, outputs):
        """Describes how `outputs` differ from the reference's, if they do."""
        expected = self.layer.expected(self.arrays | inputs)
        assert outputs.keys() == expected.keys()
        for name, actual in outputs.items():
            if actual.dtype.kind == "i":
                problem = find_different_bits(actual, expected[name].astype(actual.dtype))
            else:
                problem = find_wrong_rows(actual, expected[name], self.layer.tolerance)
            if problem:
                return f"{name}: {problem}"
        return None

    def check(self, inputs, **overrides):
        """Runs the layer, compares it with the reference, and returns its outputs."""
        outputs = self.run(inputs, **overrides)
        report({self.layer.recipe.name: self.find_errors(inputs, outputs)})
        return outputs

    def check_token_counts(self, counts):
        problems = {}
        for count in counts:
            inputs = self.draw_inputs(count)
            problems[f"{count} tokens"] = self.find_errors(inputs, self.run(inputs))
        report(problems)

    def _draw_weight(self, spec):
        # A product is as large as its input, and a selection bias matters without deciding all.
        deviation = 0.1 if spec.name == "gate_bias" else np.prod(spec.shape[1:][-1:]) ** -0.5
        return self.random.normal(0, deviation, spec.shape).astype(DTYPES[spec.dtype])
