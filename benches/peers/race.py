"""Times Bandwise beside ONNX Runtime and OpenVINO in float32, and prints Markdown tables.

Every sample is a fresh process, and the engines take turns, so drift hits all alike. A race goes
through all the models, for some rounds each, and is then repeated. A figure is the median, over
all rounds of all races, of each process's median. A model that Bandwise gets wrong is not timed,
and makes the script fail.
"""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from statistics import median

import chart
import numpy as np
import report
import samples
import zoo
from samples import ENGINES, PEERS, Figures, Round

SECONDS_PER_SAMPLE = 1.0
TOLERANCE = 2e-4


def output_of(*command: object) -> str:
    """Runs a command to its end, and returns what it printed."""
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def agrees(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Lets each float be off by a share of itself plus that share of a typical element.

    Typical is the median, so that large box coordinates cannot hide wrong scores beside them.
    """
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if not np.issubdtype(expected.dtype, np.floating):
        return np.array_equal(actual, expected)
    magnitudes = np.abs(expected[expected != 0])
    typical = float(np.median(magnitudes)) if magnitudes.size else 0.0
    return np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE * typical + 1e-6)


def is_right(bandwise: Path, folder: Path) -> bool:
    """Tells whether Bandwise gives a model's expected outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "output.npz"
        output_of(bandwise, "run", folder / "model.onnx", "--input", folder / "inputs.npz", "--output", output)
        with np.load(output) as actual, np.load(folder / "expected.npz") as expected:
            return set(actual) == set(expected) and all(agrees(actual[name], expected[name]) for name in expected)


def measure(bandwise: Path, engine: str, folder: Path, threads: int, runs: int) -> Figures:
    """Times one engine on one model, in a fresh process."""
    if engine == "bandwise":
        options = ("--input", folder / "inputs.npz", "--threads", threads, "--runs", runs, "--json")
        printed = output_of(bandwise, "bench", folder / "model.onnx", *options)
    else:
        printed = output_of(sys.executable, Path(__file__).with_name("peer.py"), engine, folder, threads, runs)
    figures = json.loads(printed)
    return Figures(run_ms=median(figures["runs_ms"]), load_ms=figures["load_ms"], peak_mib=figures["peak_rss_mib"])


def take_turns(bandwise: Path, folder: Path, threads: int, race: int, round_count: int) -> list[Round]:
    """Runs one race's rounds for one model and one thread count."""
    print(f"race {race}: {folder.name}, threads: {threads}", file=sys.stderr)
    trial_ms = measure(bandwise, "onnxruntime", folder, threads, runs=1).run_ms
    runs = max(2, int(SECONDS_PER_SAMPLE * 1e3 / trial_ms))

    rounds = []
    for _ in range(round_count):
        figures = {engine: measure(bandwise, engine, folder, threads, runs) for engine in ENGINES}
        rounds.append(Round(race, folder.name, threads, figures))
    return rounds


def main() -> None:
    parser = zoo.timing_parser(__doc__)
    parser.add_argument("--races", type=int, default=3, help="how many times to go through all the models")
    parser.add_argument("--samples", type=Path, help="where to write every round's figures, as JSON")
    parser.add_argument("--svg", type=Path, help="where to draw a chart")
    arguments = parser.parse_args()
    folders = zoo.folders(arguments)
    peer_versions = {package: version(package) for package in PEERS}

    rounds: list[Round] = []
    faults: dict[str, str] = {}
    for race in range(1, arguments.races + 1):
        for folder in folders:
            if folder.name in faults:
                continue
            try:
                if race == 1 and not is_right(arguments.bandwise, folder):
                    faults[folder.name] = "Bandwise's output differs from expected.npz"
                    continue
                for threads in arguments.threads:
                    rounds += take_turns(arguments.bandwise, folder, threads, race, arguments.rounds)
            except subprocess.CalledProcessError as failure:
                faults[folder.name] = f"{failure}\n{failure.stderr.strip()}"
            if arguments.samples:
                samples.save(rounds, arguments.samples)

    if rounds:
        print(report.markdown(rounds, peer_versions))
        if arguments.svg:
            arguments.svg.write_text(chart.svg(samples.pool(rounds)), encoding="utf-8")
    if faults:
        sys.exit("\n".join(f"{model}: {fault}" for model, fault in faults.items()))


if __name__ == "__main__":
    main()
