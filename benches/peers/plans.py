"""Times the planner's choice beside forced plans, and beside its own calibrated prediction.

Every sample is the fastest run of a fresh process, and the plans take turns. Ratios are taken
within a round, and each round calibrates anew, since the plans differ by less than a shared
machine drifts. A figure is the median over rounds.
"""

import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import zoo
from race import output_of
from report import table

SECONDS_PER_SAMPLE = 0.1
BAND_ROWS = (4, 16, 64)
HEADINGS = [
    "Model",
    "Threads",
    "Default, ms",
    "× layerwise",
    "× the best forced plan",
    "Predicted ÷ measured",
    "Workspace",
    "Layerwise",
]


@dataclass(frozen=True)
class Plan:
    """A way to run a model, as arguments of the bandwise command."""

    bandwise: Path
    arguments: tuple[object, ...]

    def with_options(self, *options: object) -> "Plan":
        return Plan(self.bandwise, (*self.arguments, *options))

    def fact(self, name: str) -> str:
        """Reads one of the facts above the table of `bandwise plan`."""
        printed = output_of(self.bandwise, "plan", *self.arguments)
        return str(re.findall(rf"^{name} +(.+)$", printed, re.MULTILINE)[0])

    def fastest_ms(self, runs: int) -> float:
        printed = output_of(self.bandwise, "bench", *self.arguments, "--runs", runs, "--json")
        return float(min(json.loads(printed)["runs_ms"]))


@dataclass(frozen=True)
class PlanRound:
    """What one round measured."""

    default_ms: float
    predicted_over_measured: float
    # Each forced plan's time, divided by the default plan's.
    speed_ups: dict[Plan, float]


def time_round(default: Plan, forced: list[Plan], runs: int, prices: Path) -> PlanRound:
    output_of(default.bandwise, "calibrate", "--output", prices)
    calibrated = default.with_options("--prices", prices)

    measured_ms = calibrated.fastest_ms(runs)
    default_ms = default.fastest_ms(runs)
    speed_ups = {plan: plan.fastest_ms(runs) / default_ms for plan in forced}
    predicted_ms = float(calibrated.fact("Predicted").removesuffix(" ms"))
    return PlanRound(default_ms, predicted_ms / measured_ms, speed_ups)


def table_row(bandwise: Path, folder: Path, threads: int, round_count: int, prices: Path) -> list[str]:
    print(f"timing the plans of {folder.name}, threads: {threads}", file=sys.stderr)
    default = Plan(bandwise, (folder / "model.onnx", "--input", folder / "inputs.npz", "--threads", threads))
    layerwise = default.with_options("--layerwise")
    forced = [layerwise] + [default.with_options("--band-rows", rows) for rows in BAND_ROWS]

    runs = max(1, int(SECONDS_PER_SAMPLE * 1e3 / default.fastest_ms(runs=1)))
    rounds = [time_round(default, forced, runs, prices) for _ in range(round_count)]

    speed_ups = {plan: median(turn.speed_ups[plan] for turn in rounds) for plan in forced}
    return [
        folder.name,
        str(threads),
        f"{median(turn.default_ms for turn in rounds):.1f}",
        f"{speed_ups[layerwise]:.2f}",
        f"{min(speed_ups.values()):.2f}",
        f"{median(turn.predicted_over_measured for turn in rounds):.2f}",
        default.fact("Workspace"),
        layerwise.fact("Workspace"),
    ]


def main() -> None:
    arguments = zoo.timing_parser(__doc__).parse_args()
    folders = [folder for folder in zoo.folders(arguments) if folder.name not in zoo.TRANSFORMERS]

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        prices = Path(scratch) / "prices.toml"
        for folder in folders:
            for threads in arguments.threads:
                rows.append(table_row(arguments.bandwise, folder, threads, arguments.rounds, prices))
    print(table(HEADINGS, rows))


if __name__ == "__main__":
    main()
