"""The races' results as an SVG bar chart: a panel for each thread count, and a group of bars for each model."""

from html import escape

from report import counted
from samples import ENGINES, Result

COLOURS = {"bandwise": "#d9530b", "onnxruntime": "#4878a8", "openvino": "#a3b1bf"}

# Lengths are in pixels.
LEFT_MARGIN = 110
TOP_MARGIN = 84
PANEL_WIDTH = 360
LABEL_WIDTH = 95
LEGEND_ENTRY_WIDTH = 120
BAR_HEIGHT = 13
GROUP_GAP = 13
GROUP_HEIGHT = BAR_HEIGHT * len(ENGINES) + GROUP_GAP


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}"/>'


def legend() -> list[str]:
    shapes = []
    for index, (engine, name) in enumerate(ENGINES.items()):
        left = 12 + LEGEND_ENTRY_WIDTH * index
        shapes.append(box(left, 35, 11, 11, COLOURS[engine]))
        shapes.append(text(left + 16, 45, name))
    return shapes


def panel(results: list[Result], models: list[str], left: float, peer_length: float) -> list[str]:
    """Draws the bars for one thread count. The faster peer's bar is `peer_length` long, and a line marks its end."""
    shapes = [text(left, TOP_MARGIN - 12, counted(results[0].threads, "thread"), 'font-weight="bold"')]
    for result in results:
        group_top = TOP_MARGIN + GROUP_HEIGHT * models.index(result.model)
        for row, engine in enumerate(ENGINES):
            top = group_top + row * BAR_HEIGHT
            length = peer_length * result.speed(engine)
            label = f"{result.speed(engine):.2f}× · {result.median(engine).run_ms:.1f} ms"
            shapes.append(box(left, top, length, BAR_HEIGHT - 2, COLOURS[engine]))
            shapes.append(text(left + max(length, peer_length) + 5, top + BAR_HEIGHT - 4, label, 'font-size="10"'))

    line_height = GROUP_HEIGHT * len(models) - GROUP_GAP + 6
    shapes.append(box(left + peer_length, TOP_MARGIN - 4, 1, line_height, "#222"))
    return shapes


def svg(results: list[Result]) -> str:
    models = list(dict.fromkeys(result.model for result in results))
    thread_counts = sorted({result.threads for result in results})
    highest_speed = max(1.0, *(result.speed() for result in results))
    peer_length = (PANEL_WIDTH - LABEL_WIDTH) / highest_speed
    width = LEFT_MARGIN + PANEL_WIDTH * len(thread_counts) + 10
    height = TOP_MARGIN + GROUP_HEIGHT * len(models) + 4

    shapes = [
        box(0, 0, width, height, "white"),
        text(12, 22, "Speed relative to the faster peer; longer is better", 'font-size="14" font-weight="bold"'),
        *legend(),
    ]
    for index, model in enumerate(models):
        baseline = TOP_MARGIN + GROUP_HEIGHT * index + 1.5 * BAR_HEIGHT + 3
        shapes.append(text(LEFT_MARGIN - 8, baseline, model, 'text-anchor="end"'))
    for index, threads in enumerate(thread_counts):
        panel_results = [result for result in results if result.threads == threads]
        shapes += panel(panel_results, models, LEFT_MARGIN + PANEL_WIDTH * index, peer_length)

    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    return "\n".join([opening, *shapes, "</svg>\n"])
