"""Times one peer on one model, and prints what `bandwise bench --json` prints.

    peer.py ENGINE MODEL-FOLDER THREADS RUNS [OUTPUTS.npz]

Memory is the process's peak, less what the interpreter held before the model loaded. The Rust
engines can also save their outputs, so that these can be checked.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_RUNS = 2

Inputs = dict[str, np.ndarray]
RunModel = Callable[[], Any]


def load_onnxruntime(engine: Any, model: Path, inputs: Inputs, threads: int) -> RunModel:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    session = engine.InferenceSession(model, options)
    return lambda: session.run(None, inputs)


def load_openvino(engine: Any, model: Path, inputs: Inputs, threads: int) -> RunModel:
    core = engine.Core()
    graph = core.read_model(model)
    # OpenVINO is fastest with static shapes.
    graph.reshape({name: list(array.shape) for name, array in inputs.items()})
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", config).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def load_rten(engine: Any, model: Path, inputs: Inputs, threads: int) -> RunModel:
    """Loads a model through the module in the folder `rten-module`."""
    session = engine.Session(model, threads)
    arrays = {name: array.astype(rten_type(array.dtype), order="C", copy=False) for name, array in inputs.items()}
    return lambda: session.run(arrays)


def rten_type(dtype: np.dtype) -> np.dtype:
    """Gives the type in which rten holds a model's values. It has neither int64 nor bool."""
    return np.dtype(np.int32) if dtype in (np.int64, np.bool_) else dtype


def load_tract(engine: Any, model: Path, inputs: Inputs, threads: int) -> RunModel:
    """Loads a model into tract, whose Python package cannot turn its threads on."""
    if threads != 1:
        raise ValueError("tract's Python package runs on one thread")
    # An operator that uses Rayon's global pool would otherwise take every core.
    os.environ["RAYON_NUM_THREADS"] = "1"
    graph = engine.onnx().load(model)
    arrays = [inputs[graph.input_name(index)] for index in range(graph.input_count())]
    for index, array in enumerate(arrays):
        # A fact is a shape and a type, such as "1,3,224,224,f32".
        sizes = [str(size) for size in array.shape]
        element_type = f"{array.dtype.kind}{8 * array.itemsize}"
        graph.set_input_fact(index, ",".join([*sizes, element_type]))
    for index in range(graph.output_count()):
        graph.set_output_fact(index, None)
    runnable = graph.into_model().into_runnable()
    tensors = [engine.Tensor.from_numpy(array) for array in arrays]
    return lambda: runnable.run(tensors)


LOADERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "rten": load_rten, "tract": load_tract}


def save_outputs(name: str, outputs: list[Any], path: Path) -> None:
    """Saves what one run of a Rust engine gave, in the model's order."""
    if name == "tract":
        outputs = [tensor.to_numpy() for tensor in outputs]
    np.savez(path, *outputs)


def status_mib(field: str) -> float:
    """Reads one of Linux's figures for this process's memory: VmRSS for the present, or VmHWM for the peak."""
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(field):
            _name, kibibytes, _unit = line.split()
            return int(kibibytes) / 1024
    raise LookupError(f"/proc/self/status has no {field}")


def milliseconds(run: RunModel) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def main(name: str, folder: Path, threads: int, runs: int, outputs_path: Path | None) -> None:
    engine = importlib.import_module(name)
    idle_mib = status_mib("VmRSS")
    inputs = dict(np.load(folder / "inputs.npz"))

    start = time.perf_counter()
    run = LOADERS[name](engine, folder / "model.onnx", inputs, threads)
    load_ms = (time.perf_counter() - start) * 1e3

    for _ in range(WARM_UP_RUNS):
        run()
    runs_ms = [milliseconds(run) for _ in range(runs)]
    print(json.dumps({"load_ms": load_ms, "runs_ms": runs_ms, "peak_rss_mib": status_mib("VmHWM") - idle_mib}))
    if outputs_path:
        save_outputs(name, run(), outputs_path)


if __name__ == "__main__":
    main(
        name=sys.argv[1],
        folder=Path(sys.argv[2]),
        threads=int(sys.argv[3]),
        runs=int(sys.argv[4]),
        outputs_path=Path(sys.argv[5]) if len(sys.argv) > 5 else None,
    )
