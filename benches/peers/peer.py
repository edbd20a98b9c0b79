"""Times one peer on one model, and prints what `bandwise bench --json` prints.

    peer.py ENGINE MODEL-FOLDER THREADS RUNS

Memory is the process's peak, less what the interpreter held before the model loaded.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_RUNS = 2

Inputs = dict[str, np.ndarray]
RunModel = Callable[[], object]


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


def load_tract(engine: Any, model: Path, inputs: Inputs, _threads: int) -> RunModel:
    """Loads a model into tract, which runs on one thread and is no part of the race."""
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
    return lambda: runnable.run(arrays)


LOADERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "tract": load_tract}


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


def main(name: str, folder: Path, threads: int, runs: int) -> None:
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


if __name__ == "__main__":
    main(name=sys.argv[1], folder=Path(sys.argv[2]), threads=int(sys.argv[3]), runs=int(sys.argv[4]))
