"""What a run takes as an array, and what it gives back."""

import gc
from collections import UserDict
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from models import AFFINE, NEGATE, build, identity, noise
from numpy.testing import assert_array_equal

import bandwise

TYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    "float16": np.float16,
    "bool": np.bool_,
    **{f"{sign}int{bits}": np.dtype(f"{sign}int{bits}").type for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def unaligned(array: Any) -> Any:
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    assert not copy.flags.aligned
    return copy


def field_of_records(array: Any) -> Any:
    records = np.zeros(array.shape, [("value", np.float32), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
    "overlapping": lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, axis=2),
    "read-only": lambda x: np.frombuffer(x.tobytes(), np.float32),
    "unaligned": unaligned,
    "odd strides": field_of_records,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "explicitly little-endian": lambda x: x.astype(x.dtype.newbyteorder("<")),
    "empty": lambda x: x[:, :0],
    "rank 0": lambda x: x[0, 0, 0, ...],
    "scalar": lambda x: x[0, 0, 0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_right_result(layout: str) -> None:
    x = LAYOUTS[layout](noise(3, 4, 5))
    y = bandwise.Model(NEGATE).run({"x": x})["y"]
    assert_array_equal(y, np.array(-x, np.float32), strict=True)
    assert y.flags.c_contiguous and y.flags.writeable


@pytest.mark.parametrize("name", TYPES)
def test_every_element_type_goes_in_and_out(name: str) -> None:
    x = np.arange(6).reshape(2, 3).astype(TYPES[name])
    model = bandwise.Model(identity(name))
    assert model.inputs[0].dtype == x.dtype.name
    assert_array_equal(model.run({"x": x})["y"], x, strict=True)


def test_inputs_are_read_in_place() -> None:
    # A copy of this view would take 4 TiB.
    x = np.broadcast_to(np.arange(2**20, dtype=np.float32)[::-1], (2**20, 2**20))
    corner = build(
        """(float[m, n] x) => (float[2, 2] y) <int64[2] starts = {0, 0}, int64[2] ends = {2, 2}>
           { y = Slice(x, starts, ends) }"""
    )
    assert_array_equal(bandwise.Model(corner).run({"x": x})["y"], x[:2, :2])


def test_outputs_are_not_copied_and_outlive_their_model() -> None:
    x = noise(1000, 2)
    model = bandwise.Model(AFFINE)
    z = model.run({"x": x})["z"]
    assert type(z.base).__name__ == "OutputMemory"
    model.run({"x": x + 1})
    del model
    gc.collect()
    assert_array_equal(z, -x)


def test_writing_an_output_changes_nothing_else() -> None:
    graph = "(float[2] x) => (float[2] a, float[2] b, float[2] c) { a = Identity(x) b = Identity(x) c = Identity(w) }"
    model = bandwise.Model(build(graph, w=np.ones(2, np.float32)))
    x = np.ones(2, np.float32)
    first = model.run({"x": x})
    first["a"][:] = 7
    first["c"][:] = 7
    for unchanged in (x, first["b"], model.run({"x": x})["c"]):
        assert_array_equal(unchanged, [1, 1])


def test_any_byte_but_zero_is_true() -> None:
    x = np.array([0, 1, 2, 255], np.uint8).view(np.bool_)
    model = bandwise.Model(build("(bool[4] x) => (int32[4] y) { y = Cast<to = 6>(x) }"))
    assert_array_equal(model.run({"x": x})["y"], [0, 1, 1, 1])


def test_bfloat16_is_rounded_as_ml_dtypes_rounds_it() -> None:
    ties = np.array([0x3F808000, 0x3F818000, 0x7F800001, 0xFFFFFFFF, 0x7F7FFFFF], np.uint32).view(np.float32)
    x = np.concatenate([noise(100), ties])
    with np.errstate(all="ignore"):
        rounded = x.astype(ml_dtypes.bfloat16)
    model = bandwise.Model(identity("bfloat16"))
    for given in (x, rounded):
        assert_array_equal(model.run({"x": given})["y"], rounded.astype(np.float32), strict=True)
    with pytest.raises(bandwise.InputError, match="uint16"):
        model.run({"x": np.ones(2, np.uint16)})


def test_lists_and_numbers_take_the_type_of_their_input() -> None:
    assert_array_equal(bandwise.Model(AFFINE).run(UserDict(x=[[1, 2]]))["z"], [[-1, -2]])
    model = bandwise.Model(identity("uint8"))
    assert_array_equal(model.run({"x": 7})["y"], np.array(7, np.uint8), strict=True)
    for lossy in ([1.5], [256], -1):
        with pytest.raises(bandwise.InputError, match="uint8 cannot hold"):
            model.run({"x": lossy})


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.ones((1, 2)), "holds f64"),
        (np.ones((1, 3), np.float32), r"has shape \[1, 3\]"),
        (np.ones((1, 2), np.complex64), "holds complex64"),
        (np.zeros((1, 2), "datetime64[s]"), "holds datetime64"),
        ("text", "not supported"),
        (object(), "holds object"),
        ([[1], [1, 2]], "is no array"),
        (None, "is missing"),
    ],
)
def test_bad_inputs_are_named(value: object, words: str) -> None:
    with pytest.raises(bandwise.InputError, match=f'"x".*{words}'):
        bandwise.Model(AFFINE).run({"x": value})


def test_a_run_writes_into_the_callers_arrays() -> None:
    x = noise(3, 2)
    y = np.zeros((2, 3), np.float32).T
    z = np.zeros((6, 2), np.float32)
    bandwise.Model(AFFINE).run_into({"x": x}, {"y": y, "z": z[::-2]})
    assert_array_equal(y, x + np.array([1, 2], np.float32))
    assert_array_equal(z[::-2], -x)
    assert not z[::2].any()


def test_destinations_that_cannot_be_written_are_refused() -> None:
    x = noise(3, 2)
    y = np.zeros((3, 2), np.float32)
    model = bandwise.Model(AFFINE)
    stretched = np.lib.stride_tricks.as_strided(y.copy(), strides=(0, 4))
    read_only = np.broadcast_to(y.copy(), y.shape)
    for z in (x, y[::-1], stretched, read_only, unaligned(y), y.astype(">f4"), y.tolist(), y[:2].copy()):
        with pytest.raises(bandwise.InputError, match='"z"'):
            model.run_into({"x": x}, {"y": y, "z": z})


def test_tensors_of_pytorch() -> None:
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    model = bandwise.Model(NEGATE)
    assert_array_equal(model.run({"x": x})["y"], -x.detach().numpy())
    y = torch.zeros(3, 2)
    model.run_into({"x": x}, {"y": y})
    assert torch.equal(y, -x)
    assert_array_equal(bandwise.Model(identity("bfloat16")).run({"x": x.bfloat16()})["y"], x.detach().numpy())


def test_large_integers_in_a_list_are_not_rounded() -> None:
    unsigned = bandwise.Model(identity("uint64"))
    assert unsigned.run({"x": [2**63 + 1, 1]})["y"].tolist() == [2**63 + 1, 1]
    assert bandwise.Model(identity("int64")).run({"x": [2**62 + 1, 1.0]})["y"].tolist() == [2**62 + 1, 1]
    for numbers in ([2**63, -1], [1.5], [float("nan")], [float("inf")], [1e30]):
        with pytest.raises(bandwise.InputError, match="cannot hold"):
            unsigned.run({"x": numbers})
