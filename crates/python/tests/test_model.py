"""`bandwise.Model` and `bandwise.Session`."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pytest
from models import AFFINE, CONTAINERS, CONVOLUTIONS, build, noise, parse
from numpy.testing import assert_allclose, assert_array_equal

import bandwise


def test_ports_and_metadata(tmp_path: Path) -> None:
    proto = parse("(float[batch, 3, ?] x) => (float[] y) { y = Neg(x) }")
    proto.producer_name = "tool"
    proto.metadata_props.add(key="names", value="cat")
    (tmp_path / "größe.onnx").write_bytes(proto.SerializeToString())

    model = bandwise.Model(tmp_path / "größe.onnx")
    assert model.inputs == (bandwise.Port("x", "float32", ("batch", 3, None), False, False),)
    assert model.outputs[0].shape is None
    assert model.metadata == {"names": "cat"}
    assert (model.provenance.producer, model.provenance.version) == ("tool", None)


def test_options_that_only_change_the_plan_keep_the_bits() -> None:
    inputs = {"x": noise(1, 16, 40, 40)}
    [expected] = onnxruntime.InferenceSession(CONVOLUTIONS).run(None, inputs)
    y = bandwise.Model(CONVOLUTIONS, threads=1).run(inputs)["y"]
    assert_allclose(y, expected, atol=1e-4)

    choices: list[bandwise.Options] = [{"threads": 3}, {"layerwise": True}, {"band_rows": 4}, {"isa": "portable"}]
    for options in choices:
        assert_array_equal(bandwise.Model(CONVOLUTIONS, **options).run(inputs)["y"], y)
    assert not np.array_equal(bandwise.Model(CONVOLUTIONS, winograd=False).run(inputs)["y"], y)


def test_outputs_and_weights_can_be_chosen() -> None:
    model = bandwise.Model(AFFINE, outputs=["y"], weights={"bias": np.array([10, 20], np.float32)})
    outputs = model.run({"x": [[1, 1]]})
    assert list(outputs) == ["y"]
    assert_array_equal(outputs["y"], [[11, 21]])


def test_the_plan_and_the_profile() -> None:
    model = bandwise.Model(CONVOLUTIONS, threads=2, band_rows=8)
    plan = model.plan({"x": (1, 16, 64, 48)})
    assert model.threads == 2
    assert plan.output_shapes == {"y": (1, 16, 64, 48)}
    assert sum(step.multiply_adds for step in plan.steps) == 2 * 16 * 16 * 9 * 64 * 48
    assert plan.chains[0].thread_groups * plan.chains[0].group_size <= 2
    assert model.plan_bytes > 0 and model.weight_bytes >= 2 * 16 * 16 * 9 * 4

    steps = model.profile({"x": noise(1, 16, 64, 48)})
    assert [step.name for step in steps] == [step.name for step in plan.steps]
    assert all(step.seconds is not None for step in steps)


def test_random_numbers_follow_the_seed_and_the_run() -> None:
    source = build("() => (float[8] y) { y = RandomUniform<shape = [8]>() }")
    model = bandwise.Model(source, seed=5)
    first, second = model.run({})["y"], model.run({})["y"]
    assert not np.array_equal(first, second)
    assert_array_equal(model.run({}, run_number=1)["y"], second)
    assert_array_equal(bandwise.Model(source).run({}, seed=5)["y"], first)


def test_sequences_and_optional_values() -> None:
    model = bandwise.Model(CONTAINERS)
    assert [(port.is_sequence, port.is_optional) for port in model.inputs] == [(1, 0), (0, 1), (1, 1)]
    outputs = model.run({"a": [noise(3)[::-1], [1, 2]], "c": []})
    assert [array.tolist() for array in outputs["a2"]] == [noise(3)[::-1].tolist(), [1, 2]]
    assert outputs["b2"] is None
    assert outputs["c2"] == []


@pytest.mark.parametrize(
    ("source", "options", "kind", "words"),
    [
        ("nowhere.onnx", {}, FileNotFoundError, "nowhere.onnx"),
        (b"no model", {}, bandwise.ModelError, "not an ONNX model"),
        (build("(float[] x) => (float[] y) { y = Foo(x) }"), {}, bandwise.UnsupportedError, "operator Foo"),
        (AFFINE, {"threads": 0}, bandwise.InputError, "1 to 1024 threads"),
        (AFFINE, {"memory_limit": -1}, bandwise.InputError, "memory_limit"),
        (AFFINE, {"precision": "f8"}, bandwise.InputError, "f8"),
        (AFFINE, {"isa": "z80"}, bandwise.InputError, "z80"),
        (AFFINE, {"thread": 1}, TypeError, "no option 'thread'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_in_loading(source: Any, options: Any, kind: type[Exception], words: str) -> None:
    with pytest.raises(kind, match=words):
        bandwise.Model(source, **options)


def test_errors_in_running() -> None:
    pick = bandwise.Model(build("(float[3] x, int64 i) => (float y) { [pick] y = Gather(x, i) }"))
    with pytest.raises(bandwise.RunError, match='node "pick"'):
        pick.run({"x": noise(3), "i": 3})
    with pytest.raises(MemoryError, match="memory limit of 16 bytes"):
        bandwise.Model(CONVOLUTIONS, memory_limit=16).run({"x": noise(1, 16, 40, 40)})


def test_a_session_carries_its_state() -> None:
    model = bandwise.Model(
        build(
            """(float[p] past, float[1] token) => (float[q] present, float total)
               { present = Concat<axis = 0>(past, token) total = ReduceSum<keepdims = 0>(present) }"""
        )
    )
    session = bandwise.Session(model, [bandwise.Carry("present", "past", [], axis=0)])
    assert [session.run({"token": [token]}) for token in (1, 2, 3)] == [{"total": 1}, {"total": 3}, {"total": 6}]

    branch = session.copy()
    branch.truncate(1)
    assert branch.run({"token": [10]})["total"] == 11
    session.state("past")[:] = 0
    assert_array_equal(session.state("past"), [1, 2, 3])

    session.reset()
    assert session.state("past").shape == (0,)
    with pytest.raises(bandwise.InputError, match="not carried"):
        session.state("token")


def test_an_option_of_the_wrong_type_is_explained() -> None:
    cases: list[tuple[dict[str, Any], type[Exception], str]] = [
        ({"memory_limit": 1e9}, TypeError, "memory_limit must be an integer"),
        ({"outputs": "y"}, TypeError, "outputs must be a list"),
        ({"threads": np.int64(-1)}, bandwise.InputError, "threads is -1"),
        ({"seed": 2**64}, bandwise.InputError, "64 bits"),
    ]
    for options, kind, message in cases:
        with pytest.raises(kind, match=message):
            bandwise.Model(AFFINE, **options)
    assert bandwise.Model(AFFINE, weights=None).run({"x": [[0, 0]]})["y"].tolist() == [[1, 2]]
