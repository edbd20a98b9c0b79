"""Times Bandwise beside ONNX Runtime and OpenVINO in float32, and prints a Markdown table.

Every sample is a fresh process, and the engines take turns, so drift hits all alike. A figure is
the median over rounds of each process's median. A model that Bandwise gets wrong is not timed,
and fails the race.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import report
import zoo
from report import ENGINES, Figures, Result

SECONDS_PER_SAMPLE = 1.0
TOLERANCE = 2e-4


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    """Each element may be off by a share of itself plus that share of a typical element.

    Typical is the median, so that large box coordinates cannot hide wrong scores beside them.
    """
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    typical = float(np.median(np.abs(want[want != 0])))
    return np.allclose(got, want, rtol=TOLERANCE, atol=TOLERANCE * typical + 1e-6)


def is_right(bandwise: Path, folder: Path) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "output.npz"
        output_of(bandwise, "run", folder / "model.onnx", "--input", folder / "inputs.npz", "--output", output)
        with np.load(output) as got, np.load(folder / "expected.npz") as want:
            return set(got) == set(want) and all(agrees(got[name], want[name]) for name in want)


def sample(bandwise: Path, engine: str, folder: Path, threads: int, runs: int) -> Figures:
    if engine == "bandwise":
        options = ("--input", folder / "inputs.npz", "--threads", threads, "--runs", runs, "--json")
        printed = output_of(bandwise, "bench", folder / "model.onnx", *options)
    else:
        printed = output_of(sys.executable, Path(__file__).with_name("peer.py"), engine, folder, threads, runs)
    figures = json.loads(printed)
    return Figures(median(figures["runs_ms"]), figures["load_ms"], figures["peak_rss_mib"])


def race(bandwise: Path, folder: Path, threads: int, rounds: int) -> Result:
    print(f"racing {folder.name}, threads: {threads}", file=sys.stderr)
    runs = max(2, int(SECONDS_PER_SAMPLE * 1e3 / sample(bandwise, "onnxruntime", folder, threads, 1).run_ms))
    turns = [{engine: sample(bandwise, engine, folder, threads, runs) for engine in ENGINES} for _ in range(rounds)]
    medians = {engine: Figures(*map(median, zip(*(turn[engine] for turn in turns), strict=True))) for engine in ENGINES}
    return Result(folder.name, threads, medians, [report.speed(turn) for turn in turns])


def main() -> None:
    parser = zoo.timing_parser(__doc__)
    parser.add_argument("--svg", type=Path, help="where to draw a chart")
    arguments = parser.parse_args()

    results: list[Result] = []
    faults = []
    for folder in zoo.folders(arguments):
        try:
            if is_right(arguments.bandwise, folder):
                results += [race(arguments.bandwise, folder, count, arguments.rounds) for count in arguments.threads]
            else:
                faults.append(f"{folder.name}: Bandwise's output differs from ONNX Runtime's")
        except subprocess.CalledProcessError as failure:
            faults.append(f"{folder.name}: {failure}\n{failure.stderr.strip()}")
    if results:
        print(report.markdown(results))
        if arguments.svg:
            arguments.svg.write_text(report.chart(results), encoding="utf-8")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
