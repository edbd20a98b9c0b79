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
Run = Callable[[], object]


def load_onnxruntime(engine: Any, model: Path, inputs: Inputs, threads: int) -> Run:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    session = engine.InferenceSession(model, options)
    return lambda: session.run(None, inputs)


def load_openvino(engine: Any, model: Path, inputs: Inputs, threads: int) -> Run:
    core = engine.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(array.shape) for name, array in inputs.items()})  # It is fastest with static shapes.
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", config).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def load_tract(engine: Any, model: Path, inputs: Inputs, _threads: int) -> Run:
    """It runs on one thread, and is no part of the race."""
    graph = engine.onnx().load(model)
    arrays = [inputs[graph.input_name(at)] for at in range(graph.input_count())]
    for at, array in enumerate(arrays):
        graph.set_input_fact(at, ",".join([*map(str, array.shape), f"{array.dtype.kind}{8 * array.itemsize}"]))
    for at in range(graph.output_count()):
        graph.set_output_fact(at, None)
    runnable = graph.into_model().into_runnable()
    return lambda: runnable.run(arrays)


LOADERS = {"onnxruntime": load_onnxruntime, "openvino": load_openvino, "tract": load_tract}


def status_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def milliseconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def main(name: str, folder: Path, threads: int, runs: int) -> None:
    engine = importlib.import_module(name)
    idle = status_mib("VmRSS")
    inputs = dict(np.load(folder / "inputs.npz"))
    start = time.perf_counter()
    run = LOADERS[name](engine, folder / "model.onnx", inputs, threads)
    load_ms = (time.perf_counter() - start) * 1e3
    runs_ms = [milliseconds(run) for _ in range(WARM_UP_RUNS + runs)][WARM_UP_RUNS:]
    print(json.dumps({"load_ms": load_ms, "runs_ms": runs_ms, "peak_rss_mib": status_mib("VmHWM") - idle}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
