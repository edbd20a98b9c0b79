"""Times Bandwise beside ONNX Runtime and OpenVINO in float32, and prints Markdown tables.

Every sample is a fresh process, and the engines take turns, so drift hits all alike. A race goes
through all the models, for some rounds each, and is then repeated. A figure is the median, over
all rounds of all races, of each process's median. A model that Bandwise gets wrong is not timed,
and makes the script fail.

With --rust-peers, rten and tract take turns too. Their outputs are checked as Bandwise's are, and
their table says which models they get wrong or cannot run.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import chart
import numpy as np
import peer
import report
import samples
import zoo
from samples import ENGINES, PEERS, RUST_PEERS, Figures, Round

SECONDS_PER_SAMPLE = 1.0
TOLERANCE = 2e-4
PEER_SCRIPT = Path(__file__).with_name("peer.py")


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


def read_arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return list(arrays.values())


def is_rust_peer_right(engine: str, folder: Path, threads: int) -> bool:
    """Tells whether a Rust peer gives a model's expected outputs.

    tract does not keep the outputs' names, so expected.npz must have them in the model's order.
    """
    expected = read_arrays(folder / "expected.npz")
    if engine == "rten":
        expected = [array.astype(peer.rten_type(array.dtype)) for array in expected]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "output.npz"
        timed_runs = 0
        output_of(sys.executable, PEER_SCRIPT, engine, folder, threads, timed_runs, output)
        actual = read_arrays(output)
    return len(actual) == len(expected) and all(map(agrees, actual, expected))


@cache
def absence(engine: str, folder: Path, threads: int) -> str | None:
    """Tells why a Rust peer cannot race on a model, if it cannot."""
    if engine == "tract" and threads > 1:
        return "no threads"
    try:
        return None if is_rust_peer_right(engine, folder, threads) else "wrong output"
    except subprocess.CalledProcessError as failure:
        print(f"{engine} cannot run {folder.name}: {failure}\n{failure.stderr.strip()}", file=sys.stderr)
        return "cannot run"


def rust_peer_versions() -> dict[str, str]:
    """Gives the Rust peers' versions. It fails if either is missing, which is no fault of a model's."""
    if find_spec("rten") is None:
        sys.exit("there is no module rten; `cargo xtask bench --peers --rust-peers` builds it")
    lock = tomllib.loads((Path(__file__).parent / "rten-module/Cargo.lock").read_text(encoding="utf-8"))
    crates = {package["name"]: package["version"] for package in lock["package"]}
    return {"rten": crates["rten"], "tract": version("tract")}


def measure(bandwise: Path, engine: str, folder: Path, threads: int, runs: int) -> Figures:
    """Times one engine on one model, in a fresh process."""
    if engine == "bandwise":
        options = ("--input", folder / "inputs.npz", "--threads", threads, "--runs", runs, "--json")
        printed = output_of(bandwise, "bench", folder / "model.onnx", *options)
    else:
        printed = output_of(sys.executable, PEER_SCRIPT, engine, folder, threads, runs)
    figures = json.loads(printed)
    return Figures(run_ms=median(figures["runs_ms"]), load_ms=figures["load_ms"], peak_mib=figures["peak_rss_mib"])


def runs_per_sample(bandwise: Path, engine: str, folder: Path, threads: int) -> int:
    """Tries an engine, and tells how many of its runs fill a sample."""
    trial_ms = measure(bandwise, engine, folder, threads, runs=1).run_ms
    return max(2, int(SECONDS_PER_SAMPLE * 1e3 / trial_ms))


def take_turns(
    bandwise: Path, folder: Path, threads: int, race: int, round_count: int, rust_peers: tuple[str, ...]
) -> list[Round]:
    """Runs one race's rounds for one model and one thread count."""
    print(f"race {race}: {folder.name}, threads: {threads}", file=sys.stderr)
    runs = dict.fromkeys(ENGINES, runs_per_sample(bandwise, "onnxruntime", folder, threads))
    absences = {}
    for engine in rust_peers:
        if reason := absence(engine, folder, threads):
            absences[engine] = reason
        else:
            # A Rust peer may be many times slower than the others, so it gets a count of its own.
            runs[engine] = runs_per_sample(bandwise, engine, folder, threads)

    rounds = []
    for _ in range(round_count):
        figures = {engine: measure(bandwise, engine, folder, threads, count) for engine, count in runs.items()}
        rounds.append(Round(race, folder.name, threads, figures, absences))
    return rounds


def main() -> None:
    parser = zoo.timing_parser(__doc__)
    parser.add_argument("--races", type=int, default=3, help="how many times to go through all the models")
    parser.add_argument("--samples", type=Path, help="where to write every round's figures, as JSON")
    parser.add_argument("--svg", type=Path, help="where to draw a chart")
    parser.add_argument("--rust-peers", action="store_true", help="also race rten and tract")
    arguments = parser.parse_args()
    folders = zoo.folders(arguments)
    peer_versions = {package: version(package) for package in PEERS}
    rust_peers = RUST_PEERS if arguments.rust_peers else ()
    if rust_peers:
        peer_versions |= rust_peer_versions()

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
                    rounds += take_turns(arguments.bandwise, folder, threads, race, arguments.rounds, rust_peers)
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
