"""`bandwise.onnxruntime`. A test that takes `ort` runs on ONNX Runtime too, which proves what it expects."""

import json
import pickle
import queue
import threading
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from models import AFFINE, CONTAINERS, COUNTER, FOREVER, OVERRIDABLE, build, identity, noise, parse
from numpy.testing import assert_array_equal

import bandwise.onnxruntime

X = noise(3, 2)
Y = X + np.array([1, 2], np.float32)
CPU = "CPUExecutionProvider"


@pytest.fixture(params=[onnxruntime, bandwise.onnxruntime], ids=["theirs", "ours"])
def ort(request: pytest.FixtureRequest) -> Any:
    return request.param


def exception(ort: Any, name: str) -> Any:
    return getattr(ort.capi.onnxruntime_pybind11_state, name)


def describe(ports: Any) -> list[tuple[str, str, list[object]]]:
    return [(port.name, port.type, port.shape) for port in ports]


def test_outputs_come_in_the_order_asked_for(ort: Any) -> None:
    session = ort.InferenceSession(AFFINE)
    for names, expected in [(None, [Y, -X]), ([], [Y, -X]), (("z",), [-X]), (["z", "y", "z"], [-X, Y, -X])]:
        assert_array_equal(session.run(names, {"x": X}), expected, strict=True)


def test_what_a_feed_may_hold(ort: Any) -> None:
    session = ort.InferenceSession(AFFINE)
    for x in (X.tolist(), list(X), np.asfortranarray(X), ort.OrtValue.ortvalue_from_numpy(X)):
        assert_array_equal(session.run(["y"], {"x": x, "unknown": None})[0], Y, strict=True)


def test_ports(ort: Any) -> None:
    graph = "(double[batch, 3, ?] a, bool b, float16[] c) => (int64[batch, 3, ?] y) { y = Cast<to = 7>(a) }"
    session = ort.InferenceSession(build(graph))
    assert describe(session.get_inputs()) == [
        ("a", "tensor(double)", ["batch", 3, None]),
        ("b", "tensor(bool)", []),
        ("c", "tensor(float16)", []),
    ]
    assert describe(session.get_outputs()) == [("y", "tensor(int64)", ["batch", 3, None])]
    session.get_inputs()[0].shape[0] = 1
    assert str(session.get_inputs()[0]) == "NodeArg(name='a', type='tensor(double)', shape=['batch', 3, None])"


def test_open_output_shapes_follow_from_fixed_inputs(ort: Any) -> None:
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 5)
    session = ort.InferenceSession(build("(float[n, 3] x) => (float[] y) { y = Transpose(x) }"), options)
    assert [port.shape for port in session.get_inputs() + session.get_outputs()] == [[5, 3], [3, 5]]


def test_metadata(ort: Any) -> None:
    proto = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert ort.InferenceSession(proto.SerializeToString()).get_modelmeta().version == 2**63 - 1

    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "tool", "org.example", "about", 7
    proto.graph.doc_string = "inside"
    proto.metadata_props.add(key="names", value="cat")
    meta = ort.InferenceSession(proto.SerializeToString()).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("tool", "org.example", "about", 7)
    assert (meta.graph_name, meta.graph_description, meta.custom_metadata_map) == ("net", "inside", {"names": "cat"})


def test_sequences_and_optional_values(ort: Any) -> None:
    session = ort.InferenceSession(CONTAINERS)
    assert describe(session.get_inputs()) == [
        ("a", "seq(tensor(float))", []),
        ("b", "optional(tensor(float))", ["k"]),
        ("c", "optional(seq(tensor(float)))", []),
    ]
    a, b, c = session.run(None, {"a": [X[0], X], "b": None})
    assert [array.tolist() for array in a] == [X[0].tolist(), X.tolist()]
    assert b is None and c is None
    a, b, c = session.run(None, {"a": [], "b": X[0], "c": [X[1]]})
    assert (a, b.tolist(), [array.tolist() for array in c]) == ([], X[0].tolist(), [X[1].tolist()])


def test_a_subclass(ort: Any, tmp_path: Path) -> None:
    class Session(ort.InferenceSession):  # type: ignore[name-defined]
        def __init__(self, path: Path, **options: Any) -> None:
            super().__init__(path, **options)
            self._model = "a name that subclasses use"

    (tmp_path / "model.onnx").write_bytes(AFFINE)
    session = Session(tmp_path / "model.onnx", providers=[CPU], disabled_optimizers=["NchwcTransformer"])
    assert (session._model_path, session._providers) == (str(tmp_path / "model.onnx"), [CPU])
    assert_array_equal(session.run(None, {"x": X})[0], Y)


def test_errors_in_loading(ort: Any) -> None:
    cases = [
        ("nowhere.onnx", exception(ort, "NoSuchFile")),
        (b"junk", exception(ort, "InvalidProtobuf")),
        (b"", exception(ort, "InvalidArgument")),
        (build("(float[1] x) => (float[1] y) { y = Foo(x) }"), exception(ort, "InvalidGraph")),
        (3, TypeError),
    ]
    for source, kind in cases:
        with pytest.raises(kind):
            ort.InferenceSession(source)
    with pytest.raises(exception(ort, "Fail"), match="nowhere.so"):
        ort.SessionOptions().register_custom_ops_library("nowhere.so")


def test_errors_in_running(ort: Any) -> None:
    session = ort.InferenceSession(AFFINE)
    for feed in ({"x": X.astype(np.float64)}, {"x": X[0]}, {"x": X.T}, {"x": X, "unknown": X}):
        with pytest.raises(exception(ort, "InvalidArgument"), match=r"^\[ONNXRuntimeError\] : 2 : INVALID_ARGUMENT : "):
            session.run(None, feed)
    with pytest.raises(exception(ort, "InvalidArgument"), match="unknown"):
        session.run(["unknown"], {"x": X})
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {"wrong": X})
    with pytest.raises(TypeError):
        session.run("y", {"x": X})

    reshape = ort.InferenceSession(build("(float[n] x, int64[1] s) => (float[m] y) { y = Reshape(x, s) }"))
    with pytest.raises(exception(ort, "Fail")):
        reshape.run(None, {"x": X[0], "s": [5]})
    gather = ort.InferenceSession(build("(float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"))
    with pytest.raises(exception(ort, "InvalidArgument")):
        gather.run(None, {"x": X[0], "i": [5]})


def test_a_gpu_provider_falls_back_to_the_cpu(ort: Any) -> None:
    with pytest.warns(UserWarning, match="Specified provider 'CUDAExecutionProvider' is not in available provider"):
        session = ort.InferenceSession(AFFINE, providers=[("CUDAExecutionProvider", {"device_id": 0}), CPU])
    session.set_providers([CPU], [{"arena_extend_strategy": "kSameAsRequested"}])
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert ort.get_device() == "CPU"
    assert CPU in ort.get_available_providers()


def test_options_have_the_same_defaults_and_values() -> None:
    for name in ("SessionOptions", "RunOptions"):
        theirs, ours = getattr(onnxruntime, name)(), getattr(bandwise.onnxruntime, name)()
        for attribute in dir(theirs):
            value = getattr(theirs, attribute)
            if not attribute.startswith("_") and not callable(value):
                assert getattr(ours, attribute) == getattr(value, "value", value), attribute
    for name in ("ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "OrtAllocatorType", "OrtMemType"):
        members = {key: member.value for key, member in getattr(onnxruntime, name).__members__.items()}
        assert getattr(bandwise.onnxruntime, name).__members__ == members


def test_every_exception_class_exists() -> None:
    for name, value in vars(onnxruntime.capi.onnxruntime_pybind11_state).items():
        if isinstance(value, type) and issubclass(value, Exception):
            assert issubclass(exception(bandwise.onnxruntime, name), Exception)


def test_session_options(ort: Any, tmp_path: Path) -> None:
    (tmp_path / "model.onnx").write_bytes(AFFINE)
    bias = ort.OrtValue.ortvalue_from_numpy(np.zeros(2, np.float32))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_initializer("bias", bias)
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    with pytest.raises(AttributeError):
        options.threads = 1

    session = ort.InferenceSession(tmp_path / "model.onnx", options)
    assert_array_equal(session.run(None, {"x": X})[0], X)
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert "model_run" in [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())]
    assert_array_equal(ort.InferenceSession(tmp_path / "saved.onnx").run(["z"], {"x": X})[0], -X)


def test_the_thread_count_takes_effect() -> None:
    options = bandwise.onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    session = pickle.loads(pickle.dumps(bandwise.onnxruntime.InferenceSession(AFFINE, options)))
    assert session._bandwise_model.threads == 3
    assert_array_equal(session.run(None, {"x": X})[0], Y)


def test_terminate(ort: Any) -> None:
    session = ort.InferenceSession(COUNTER)
    options = ort.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for feed in (FOREVER, {"count": np.array(1)}):
        with pytest.raises(exception(ort, "Fail")):
            session.run(None, feed, options)
    options.terminate = False
    assert session.run(None, {"count": np.array(2)}, options) == [2]


def test_run_async(ort: Any) -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(AFFINE, options)
    results: queue.Queue[Any] = queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *arguments: results.put(arguments), "mine")
    outputs, user_data, message = results.get(timeout=60)
    assert_array_equal(outputs, [Y])
    assert (user_data, message) == ("mine", "")


def test_ort_values(ort: Any) -> None:
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", x.ctypes.data, 24)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()

    value.update_inplace(-X)
    assert_array_equal(x, -X)
    [z] = ort.InferenceSession(AFFINE).run_with_ort_values(["z"], {"x": value})
    assert_array_equal(z.numpy(), X)
    assert_array_equal(np.from_dlpack(z), X)
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(x, "cuda")


def test_io_binding(ort: Any) -> None:
    session = ort.InferenceSession(AFFINE)
    binding = session.io_binding()
    x = X.copy()
    y = np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [-X, Y])
    assert_array_equal(y, Y)
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data

    # An output may be written over the input.
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(x))
    session.run_with_iobinding(binding)
    assert_array_equal(x, -X)


def test_errors_in_io_binding(ort: Any) -> None:
    session = ort.InferenceSession(AFFINE)
    binding = ort.IOBinding(session)
    with pytest.raises(RuntimeError, match="unknown"):
        binding.bind_cpu_input("unknown", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32))
    with pytest.raises(RuntimeError, match="output:? '?y"):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError):
        ort.InferenceSession(AFFINE).run_with_iobinding(binding)


def test_bfloat16_goes_through_ort_values(ort: Any) -> None:
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    result = np.zeros_like(bits)
    session = ort.InferenceSession(identity("bfloat16"))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16))
    binding.bind_output("y", "cpu", 0, 16, result.shape, result.ctypes.data)
    session.run_with_iobinding(binding)
    assert_array_equal(result, bits)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_malformed_providers_fall_back_to_the_cpu(ort: Any) -> None:
    for providers in (CPU, {CPU}, [None], [(CPU, None)]):
        assert ort.InferenceSession(AFFINE, providers=providers).get_providers() == [CPU]
    assert ort.InferenceSession(AFFINE, None, [CPU], []).get_providers() == [CPU]
    assert ort.InferenceSession(AFFINE, {}).get_providers() == [CPU]
    with pytest.raises(ValueError, match="provider"):
        ort.InferenceSession(AFFINE, providers=[None], enable_fallback=False)


def test_output_names_may_come_from_a_generator(ort: Any) -> None:
    session = ort.InferenceSession(AFFINE)
    names = (port.name for port in session.get_outputs())
    assert_array_equal(session.run(names, {"x": X}), [Y, -X], strict=True)


def test_a_feed_may_hold_a_sequence_as_an_ort_value(ort: Any) -> None:
    maker = ort.InferenceSession(build("(float[n, 2] x) => (seq(float[n, 2]) y) { y = SequenceConstruct(x, x) }"))
    [sequence] = maker.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert_array_equal(ort.InferenceSession(CONTAINERS).run(["a2"], {"a": sequence}), [[X, X]])


def test_a_shared_allocator_is_accepted(ort: Any) -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"arena_extend_strategy": 1}))
    options = ort.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    [y] = ort.InferenceSession(AFFINE, options).run(["y"], {"x": X})
    assert not isinstance(y, ort.SparseTensor)
    assert_array_equal(y, Y)


def test_sparse_tensors_are_refused() -> None:
    with pytest.raises(exception(bandwise.onnxruntime, "NotImplemented"), match="sparse"):
        bandwise.onnxruntime.SparseTensor.sparse_coo_from_numpy([2], X[0], [0, 1], None)


def test_a_feed_overrides_initializers_that_are_listed_as_inputs(ort: Any) -> None:
    session = ort.InferenceSession(OVERRIDABLE)
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert sorted(describe(session.get_overridable_initializers())) == [
        ("bias", "tensor(float)", [2]),
        ("gain", "tensor(float)", ["k"]),
    ]
    both = {"gain": np.array([-1], np.float32), "bias": X[0]}
    cases = [({"bias": X[0]}, X + X[0]), ({}, Y), ({"bias": X[1]}, X + X[1]), (both, X[0] - X)]
    for overrides, expected in cases:
        assert_array_equal(session.run(None, {"x": X, **overrides})[0], expected)

    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_input("bias", ort.OrtValue.ortvalue_from_numpy(X[2]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [X + X[2]])


def test_initializers_are_constants_before_version_4_of_the_format(ort: Any) -> None:
    proto = onnx.load_from_string(OVERRIDABLE)
    proto.ir_version = 3
    session = ort.InferenceSession(proto.SerializeToString())
    assert session.get_overridable_initializers() == []
    with pytest.raises(exception(ort, "InvalidArgument"), match="bias"):
        session.run(None, {"x": X, "bias": X[0]})


def test_only_the_first_override_needs_the_file(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(OVERRIDABLE)
    session = bandwise.onnxruntime.InferenceSession(path)
    session.run(None, {"x": X, "bias": X[0]})
    twin = pickle.loads(pickle.dumps(session))
    path.unlink()
    for survivor in (session, twin):
        assert_array_equal(survivor.run(None, {"x": X, "bias": X[1]})[0], X + X[1])
    with pytest.raises(exception(bandwise.onnxruntime, "Fail"), match="must be loaded again"):
        session.run(None, {"x": X, "gain": X[0]})
