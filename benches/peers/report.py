"""A race's results, as Markdown and as a chart."""

from html import escape
from importlib.metadata import version
from statistics import geometric_mean
from typing import NamedTuple

PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
ENGINES = {"bandwise": "Bandwise", **PEERS}
COLOURS = {"bandwise": "#d9530b", "onnxruntime": "#4878a8", "openvino": "#a3b1bf"}


class Figures(NamedTuple):
    run_ms: float
    load_ms: float
    peak_mib: float


def speed(figures: dict[str, Figures], engine: str = "bandwise") -> float:
    """The faster peer's time over this engine's."""
    return min(figures[peer].run_ms for peer in PEERS) / figures[engine].run_ms


class Result(NamedTuple):
    model: str
    threads: int
    figures: dict[str, Figures]
    rounds: list[float]
    """Bandwise's speed in each round."""

    def speed(self, engine: str = "bandwise") -> float:
        return speed(self.figures, engine)

    def spread(self) -> str:
        return f"{min(self.rounds):.2f} to {max(self.rounds):.2f}"


def table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(headings) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def markdown(results: list[Result]) -> str:
    def headings(unit: str) -> list[str]:
        return [f"{name}, {unit}" for name in ENGINES.values()]

    def cells(result: Result, field: str, decimals: int) -> list[str]:
        return [f"{getattr(result.figures[engine], field):.{decimals}f}" for engine in ENGINES]

    times = [[r.model, str(r.threads), *cells(r, "run_ms", 1), f"{r.speed():.2f}", r.spread()] for r in results]
    costs = [[r.model, str(r.threads), *cells(r, "peak_mib", 0), *cells(r, "load_ms", 0)] for r in results]
    speeds = [result.speed() for result in results]
    rounds = [geometric_mean(turn) for turn in zip(*(result.rounds for result in results), strict=True)]
    peers = " and ".join(f"{name} {version(package)}" for package, name in PEERS.items())
    sections = (
        table(["Model", "Threads", *headings("ms"), "× the faster peer", "Single rounds"], times),
        f"Against the faster of {peers}: geometric mean {geometric_mean(speeds):.2f}× "
        f"({min(rounds):.2f}× to {max(rounds):.2f}× in single rounds), worst {min(speeds):.2f}×.",
        table(["Model", "Threads", *headings("peak MiB"), *headings("load ms")], costs),
    )
    return "\n\n".join(sections)


LEFT, TOP, PANEL, BAR, GAP, LABEL = 110, 84, 360, 13, 13, 95
GROUP = BAR * len(ENGINES) + GAP


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}"/>'


def panel(results: list[Result], models: list[str], left: float, unit: float) -> list[str]:
    """The bars for one thread count. The faster peer's bar is `unit` long."""
    threads = results[0].threads
    shapes = [text(left, TOP - 12, f"{threads} thread{'s' if threads > 1 else ''}", 'font-weight="bold"')]
    for result in results:
        top = TOP + GROUP * models.index(result.model)
        for row, engine in enumerate(ENGINES):
            y, length = top + row * BAR, unit * result.speed(engine)
            label = f"{result.speed(engine):.2f}× · {result.figures[engine].run_ms:.1f} ms"
            shapes.append(box(left, y, length, BAR - 2, COLOURS[engine]))
            shapes.append(text(left + max(length, unit) + 5, y + BAR - 4, label, 'font-size="10"'))
    return [*shapes, box(left + unit, TOP - 4, 1, GROUP * len(models) - GAP + 6, "#222")]


def chart(results: list[Result]) -> str:
    models = list(dict.fromkeys(result.model for result in results))
    counts = sorted({result.threads for result in results})
    unit = (PANEL - LABEL) / max(1.0, *(result.speed() for result in results))
    width, height = LEFT + PANEL * len(counts) + 10, TOP + GROUP * len(models) + 4
    shapes = [
        box(0, 0, width, height, "white"),
        text(12, 22, "Speed relative to the faster peer; longer is better", 'font-size="14" font-weight="bold"'),
    ]
    for index, (engine, name) in enumerate(ENGINES.items()):
        shapes += [box(12 + 120 * index, 35, 11, 11, COLOURS[engine]), text(28 + 120 * index, 45, name)]
    for index, model in enumerate(models):
        shapes.append(text(LEFT - 8, TOP + GROUP * index + 1.5 * BAR + 3, model, 'text-anchor="end"'))
    for index, count in enumerate(counts):
        shapes += panel([result for result in results if result.threads == count], models, LEFT + PANEL * index, unit)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    return "\n".join([opening, *shapes, "</svg>\n"])
