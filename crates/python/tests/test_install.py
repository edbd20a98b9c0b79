"""`install()` and `python -m bandwise.onnxruntime`, each in a new interpreter."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from models import python

import bandwise

RUNNER = ("-m", "bandwise.onnxruntime")


def test_every_way_of_importing_gives_bandwise(tmp_path: Path) -> None:
    script = """
        import importlib.util
        import sys
        import bandwise.onnxruntime as ours
        ours.install()
        ours.install()

        import onnxruntime
        import onnxruntime.capi._pybind_state as state
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        from onnxruntime.datasets import get_example

        assert onnxruntime is ours and InferenceSession is ours.InferenceSession and state.NoSuchFile is NoSuchFile
        assert importlib.util.find_spec("onnxruntime") is not None
        assert not any("cpython" in str(module) for name, module in sys.modules.items() if "onnxruntime" in name)
        print(InferenceSession(get_example("sigmoid.onnx")).get_inputs()[0].shape)
    """
    assert python(tmp_path, script) == "[3, 4, 5]\n"


def test_without_onnx_runtime_installed(tmp_path: Path) -> None:
    numpy_folder = Path(np.__file__).parent
    for package in (Path(bandwise.__file__).parent, numpy_folder, numpy_folder.with_name("numpy.libs")):
        (tmp_path / package.name).symlink_to(package)
    script = """
        import importlib.metadata
        import importlib.util
        assert importlib.util.find_spec("onnxruntime") is None

        import bandwise.onnxruntime
        bandwise.onnxruntime.install()
        import onnxruntime
        print(importlib.metadata.version("onnxruntime") == onnxruntime.__version__)
    """
    # These flags hide the installed packages.
    assert python(tmp_path, script, "-S", "-E") == "True\n"


def test_installing_late_warns(tmp_path: Path) -> None:
    script = """
        import warnings
        import onnxruntime
        import bandwise.onnxruntime
        with warnings.catch_warnings(record=True) as caught:
            bandwise.onnxruntime.install()
        import onnxruntime
        print(onnxruntime.__name__, caught[0].message)
    """
    assert python(tmp_path, script).startswith("bandwise.onnxruntime onnxruntime was imported before")


def test_the_runner_switches_a_program_and_its_children(tmp_path: Path) -> None:
    (tmp_path / "neighbour.py").write_text("")
    script = """
        import multiprocessing
        import subprocess
        import sys
        import neighbour
        import onnxruntime

        def report():
            print(onnxruntime.__name__, flush=True)

        if __name__ == "__main__":
            report()
            child = multiprocessing.get_context("spawn").Process(target=report)
            child.start()
            child.join()
            subprocess.run([sys.executable, "-c", "import onnxruntime; print(onnxruntime.__name__)"])
    """
    assert python(tmp_path, script, *RUNNER).split() == ["bandwise.onnxruntime"] * 3


def test_the_runner_passes_arguments_and_the_status_on(tmp_path: Path) -> None:
    (tmp_path / "tool.py").write_text("import sys; print(sys.argv[1:]); sys.exit(3)")
    for program in (["tool.py"], ["-m", "tool"]):
        command = [sys.executable, *RUNNER, *program, "--help", "-m"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout) == (3, "['--help', '-m']\n")


def test_a_tool_is_imported_once_whichever_way(tmp_path: Path) -> None:
    script = """
        from onnxruntime import quantization
        from onnxruntime.quantization import QuantType
        import onnxruntime
        print(quantization.QuantType is QuantType, hasattr(onnxruntime, "training"))
    """
    assert python(tmp_path, script, *RUNNER) == "True False\n"
