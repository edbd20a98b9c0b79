"""Threads, signals, forks and pickles."""

import copy
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import AFFINE, CONVOLUTIONS, COUNTER, FOREVER, noise, python
from numpy.testing import assert_array_equal

import bandwise


def test_threads_share_a_model() -> None:
    model = bandwise.Model(CONVOLUTIONS)
    feeds = [{"x": noise(1, 16, 20 + size % 3, 24, seed=size)} for size in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, feeds))
    for feed, result in zip(feeds, results, strict=True):
        assert_array_equal(result["y"], model.run(feed)["y"])


def test_ctrl_c_stops_a_run_and_other_threads_go_on_meanwhile() -> None:
    # A process that a shell started in the background ignores SIGINT, and this run would then never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model = bandwise.Model(COUNTER)
    # The timer could not fire if the run held the GIL.
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.run(FOREVER)
    assert model.run({"count": 3})["total"] == 3


def test_progress_is_reported_and_can_cancel() -> None:
    model = bandwise.Model(COUNTER)
    reports: list[float] = []
    model.run({"count": 3}, progress=reports.append)
    assert reports[-1] == 1

    def give_up(_: float) -> None:
        raise TimeoutError

    with ThreadPoolExecutor(1) as pool, pytest.raises(TimeoutError):
        pool.submit(model.run, FOREVER, progress=give_up).result()


def test_the_interpreter_ends_while_a_daemon_thread_reports_progress(tmp_path: Path) -> None:
    (tmp_path / "model.onnx").write_bytes(COUNTER)
    script = """
        import threading
        import time
        import bandwise

        is_reporting = threading.Event()

        def report(done):
            is_reporting.set()
            for _ in range(200):
                time.sleep(0.001)

        def run():
            bandwise.Model("model.onnx").run({"count": 2**62}, progress=report)

        threading.Thread(target=run, daemon=True).start()
        print(is_reporting.wait())
    """
    assert python(tmp_path, script) == "True\n"


def threads_of_bandwise() -> int:
    """Counts the threads of a process that has just started some, once they have all named themselves."""
    time.sleep(0.1)
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum(name.startswith("bandwise-") for name in names)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_of_a_busy_process_runs_and_loads_on_threads_of_its_own() -> None:
    model = bandwise.Model(CONVOLUTIONS, threads=3)
    feed = {"x": noise(1, 16, 48, 48)}
    expected = model.run(feed)["y"]
    bandwise.Model(AFFINE)

    def child() -> None:
        assert_array_equal(model.run(feed)["y"], expected)
        if Path("/proc/self/task").exists():
            assert threads_of_bandwise() == 3
        assert_array_equal(bandwise.Model(CONVOLUTIONS).run(feed)["y"], expected)

    has_ended = threading.Event()

    def keep_busy() -> None:
        while not has_ended.is_set():
            model.run({"x": feed["x"][:, :, :2, :2]})

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        children = [multiprocessing.get_context("fork").Process(target=child, daemon=True) for _ in range(5)]
        for process in children:
            process.start()
    finally:
        has_ended.set()
        busy.join()
    for process in children:
        process.join(60)
        assert process.exitcode == 0


def test_a_pickle_holds_the_model_and_its_options(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(AFFINE)
    bias = np.array([10, 20], np.float32)
    model = bandwise.Model(path, threads=3, weights={"bias": bias})
    bias[:] = 0
    pickled = pickle.dumps(model)
    path.unlink()

    for twin in (pickle.loads(pickled), pickle.loads(pickle.dumps(pickle.loads(pickled))), copy.deepcopy(model)):
        assert twin.threads == 3
        assert_array_equal(twin.run({"x": [[1, 1]]})["y"], [[11, 21]])


def test_a_model_with_external_data_is_pickled_by_its_path(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(CONVOLUTIONS), path, save_as_external_data=True, location="weights")
    model = bandwise.Model(path)
    pickled = pickle.dumps(model)
    feed = {"x": noise(1, 16, 8, 8)}
    assert_array_equal(pickle.loads(pickled).run(feed)["y"], model.run(feed)["y"])

    path.write_bytes(AFFINE)
    with pytest.raises(bandwise.ModelError, match="has changed"):
        pickle.loads(pickled)
    with pytest.raises(bandwise.ModelError, match="has changed"):
        pickle.dumps(model)
