"""Times the planner's choice beside forced plans, and beside its own calibrated prediction.

Every sample is the fastest run of a fresh process, and the plans take turns. Ratios are taken
within a round, and each round calibrates anew, since the plans differ by less than a shared
machine drifts. A figure is the median over rounds.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

import zoo
from race import output_of
from report import table

SECONDS_PER_SAMPLE = 0.1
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
    calibrated, layerwise = [*base, "--prices", prices], [*base, "--layerwise"]
    forced = [layerwise, *([*base, "--band-rows", rows] for rows in BAND_ROWS)]
    runs = max(1, int(SECONDS_PER_SAMPLE * 1e3 / fastest_ms(bandwise, base, 1)))

    def turn() -> list[float]:
        output_of(bandwise, "calibrate", "--output", prices)
        measured, default, *others = (fastest_ms(bandwise, plan, runs) for plan in (calibrated, base, *forced))
        predicted = float(planned(bandwise, calibrated, "Predicted").removesuffix(" ms"))
        return [default, predicted / measured, *(other / default for other in others)]

    default, accuracy, *leads = map(median, zip(*(turn() for _ in range(rounds)), strict=True))
    ratios = (f"{ratio:.2f}" for ratio in (leads[0], min(leads), accuracy))
    workspaces = (planned(bandwise, plan, "Workspace") for plan in (base, layerwise))
    return [folder.name, str(threads), f"{default:.1f}", *ratios, *workspaces]


def main() -> None:
    arguments = zoo.timing_parser(__doc__).parse_args()
    folders = [folder for folder in zoo.folders(arguments) if folder.name not in zoo.TRANSFORMERS]
    with tempfile.TemporaryDirectory() as scratch:
        prices = Path(scratch) / "prices.toml"
        cases = [(folder, threads) for folder in folders for threads in arguments.threads]
        print(table(HEADINGS, [row(arguments.bandwise, *case, arguments.rounds, prices) for case in cases]))


if __name__ == "__main__":
    main()
