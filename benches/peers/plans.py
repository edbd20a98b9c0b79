"""Times the planner's choice beside forced plans, and beside its own calibrated prediction.

Every sample is a fresh process, and the plans take turns. A figure is the fastest run of all
rounds, since the plans differ by less than a busy machine disturbs a median.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import zoo
from race import output_of
from report import table

SECONDS_PER_SAMPLE = 0.3
BAND_ROWS = (4, 16, 64)
HEADINGS = [
    *("Model", "Threads", "Default, ms", "× layerwise", "× the best forced plan"),
    *("Predicted ÷ measured", "Workspace", "Layerwise"),
]


def planned(bandwise: Path, options: list[object], fact: str) -> str:
    """One of the facts above the table of `bandwise plan`."""
    return str(re.findall(rf"^{fact} +(.+)$", output_of(bandwise, "plan", *options), re.MULTILINE)[0])


def fastest_ms(bandwise: Path, options: list[object], runs: int) -> float:
    return float(min(json.loads(output_of(bandwise, "bench", *options, "--runs", runs, "--json"))["runs_ms"]))


def row(bandwise: Path, folder: Path, threads: int, rounds: int, prices: Path) -> list[str]:
    print(f"timing the plans of {folder.name}, threads: {threads}", file=sys.stderr)
    base: list[object] = [folder / "model.onnx", "--input", folder / "inputs.npz", "--threads", threads]
    plans = [base, [*base, "--prices", prices], [*base, "--layerwise"]]
    plans += [[*base, "--band-rows", rows] for rows in BAND_ROWS]
    runs = max(2, int(SECONDS_PER_SAMPLE * 1e3 / fastest_ms(bandwise, base, 1)))
    turns = [[fastest_ms(bandwise, plan, runs) for plan in plans] for _ in range(rounds)]
    default, calibrated, layerwise, *banded = map(min, zip(*turns, strict=True))
    predicted = float(planned(bandwise, plans[1], "Predicted").removesuffix(" ms"))
    ratios = (layerwise / default, min(layerwise, *banded) / default, predicted / calibrated)
    workspaces = (planned(bandwise, plan, "Workspace") for plan in (plans[0], plans[2]))
    return [folder.name, str(threads), f"{default:.1f}", *(f"{ratio:.2f}" for ratio in ratios), *workspaces]


def main() -> None:
    arguments = zoo.timing_parser(__doc__).parse_args()
    folders = [folder for folder in zoo.folders(arguments) if folder.name not in zoo.TRANSFORMERS]
    with tempfile.TemporaryDirectory() as scratch:
        prices = Path(scratch) / "prices.toml"
        output_of(arguments.bandwise, "calibrate", "--output", prices)
        cases = [(folder, threads) for folder in folders for threads in arguments.threads]
        print(table(HEADINGS, [row(arguments.bandwise, *case, arguments.rounds, prices) for case in cases]))


if __name__ == "__main__":
    main()
