"""ONNX's own test cases for sequences and optional values, which no tensor file can hold."""

import importlib
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx.backend.test.case import node

import bandwise

OPERATORS = ["identity", "if_", "loop", "optionalgetelement", "optionalhaselement"]
OPERATORS += ["sequence_map", "sequenceinsert", "splittosequence"]
# Importing a module adds its cases to the list. `collect_testcases` would import all of them, which is slow.
for operator in OPERATORS:
    importlib.import_module(f"{node.__name__}.{operator}")


def assert_same(actual: Any, expected: Any) -> None:
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same(actual_item, expected_item)
    else:
        assert_allclose(actual, np.asarray(expected), rtol=1e-6, strict=True)


@pytest.mark.parametrize("case", node._NodeTestCases, ids=lambda case: case.name)
def test_case(case: Any) -> None:
    model = bandwise.Model(case.model.SerializeToString())
    [(inputs, expected)] = case.data_sets
    outputs = model.run({port.name: value for port, value in zip(model.inputs, inputs, strict=False)})
    assert_same(list(outputs.values()), list(expected))
