"""What the races measured, and the medians over it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

# Each engine's package, and its name in a report.
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
ENGINES = {"bandwise": "Bandwise", **PEERS}
# The engines that are written in Rust. They race only on request, and are never "the faster peer".
RUST_PEERS = ("rten", "tract")


@dataclass(frozen=True)
class Figures:
    """An engine's time for one run, its time to load the model, and its peak memory."""

    run_ms: float
    load_ms: float
    peak_mib: float


@dataclass(frozen=True)
class Round:
    """One fresh process of each engine, on one model and one thread count."""

    race: int
    model: str
    threads: int
    figures: dict[str, Figures]
    # Why each Rust peer that was asked for, but has no figures, did not take part.
    absences: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """All the rounds of one model on one thread count."""

    model: str
    threads: int
    rounds: list[Round]

    def median(self, engine: str) -> Figures:
        """Takes the median of each of an engine's figures over the rounds."""
        samples = [turn.figures[engine] for turn in self.rounds]
        return Figures(
            run_ms=median(sample.run_ms for sample in samples),
            load_ms=median(sample.load_ms for sample in samples),
            peak_mib=median(sample.peak_mib for sample in samples),
        )

    def absence(self, engine: str) -> str | None:
        """Tells why a Rust peer missed a round, if it missed any."""
        return next((turn.absences[engine] for turn in self.rounds if engine in turn.absences), None)

    def speed(self, engine: str = "bandwise") -> float:
        """Divides the faster peer's median time by this engine's."""
        return relative_speed({name: self.median(name) for name in ENGINES}, engine)


def relative_speed(figures: dict[str, Figures], engine: str = "bandwise") -> float:
    """Divides the faster peer's time by this engine's."""
    return min(figures[peer].run_ms for peer in PEERS) / figures[engine].run_ms


def pool(rounds: list[Round]) -> list[Result]:
    """Gathers the rounds by model and thread count, whichever race they are from."""
    results: dict[tuple[str, int], Result] = {}
    for turn in rounds:
        result = results.setdefault((turn.model, turn.threads), Result(turn.model, turn.threads, []))
        result.rounds.append(turn)
    return list(results.values())


def save(rounds: list[Round], path: Path) -> None:
    """Writes the rounds as a JSON list, so that a report's figures can be checked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([asdict(turn) for turn in rounds], indent=1) + "\n", encoding="utf-8")
