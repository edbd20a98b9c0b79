"""The races' results as Markdown: the tables of docs/performance.md, and the README's short one."""

from statistics import geometric_mean

import zoo
from samples import ENGINES, PEERS, Result, Round, pool, relative_speed


def table(headings: list[str], rows: list[list[str]]) -> str:
    """Writes a Markdown table whose columns, after the first, are aligned to the right."""
    rule = ["---"] + ["---:"] * (len(headings) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def engine_headings(unit: str) -> list[str]:
    return [f"{name}, {unit}" for name in ENGINES.values()]


def time_table(results: list[Result]) -> str:
    rows = []
    for result in results:
        times = [f"{result.median(engine).run_ms:.1f}" for engine in ENGINES]
        round_speeds = [relative_speed(turn.figures) for turn in result.rounds]
        spread = f"{min(round_speeds):.2f} to {max(round_speeds):.2f}"
        rows.append([result.model, str(result.threads), *times, f"{result.speed():.2f}", spread])
    return table(["Model", "Threads", *engine_headings("ms"), "× the faster peer", "Single rounds"], rows)


def memory_and_load_table(results: list[Result]) -> str:
    rows = []
    for result in results:
        peaks = [f"{result.median(engine).peak_mib:.0f}" for engine in ENGINES]
        load_times = [f"{result.median(engine).load_ms:.0f}" for engine in ENGINES]
        rows.append([result.model, str(result.threads), *peaks, *load_times])
    return table(["Model", "Threads", *engine_headings("peak MiB"), *engine_headings("load ms")], rows)


def readme_table(results: list[Result]) -> str:
    """Writes a row for each model, the fastest first: its speeds, and its memory on the fewest threads."""
    thread_counts = sorted({result.threads for result in results})
    speeds = {(result.model, result.threads): f"{result.speed():.2f}×" for result in results}
    on_fewest_threads = [result for result in results if result.threads == thread_counts[0]]

    rows = []
    for result in sorted(on_fewest_threads, key=Result.speed, reverse=True):
        title = zoo.TITLES.get(result.model, result.model)
        model_speeds = [speeds.get((result.model, threads), "-") for threads in thread_counts]
        our_peak = result.median("bandwise").peak_mib
        leaner_peak = min(result.median(peer).peak_mib for peer in PEERS)
        rows.append([title, *model_speeds, f"{our_peak:.0f} MiB", f"{leaner_peak:.0f} MiB"])

    speed_headings = [f"Speed, {counted(threads, 'thread')}" for threads in thread_counts]
    memory_heading = f"Peak memory, {counted(thread_counts[0], 'thread')}"
    return table(["Model", *speed_headings, memory_heading, "The leaner peer's"], rows)


def summary(results: list[Result], peer_versions: dict[str, str]) -> str:
    speeds = [result.speed() for result in results]
    peers = " and ".join(f"{name} {peer_versions[package]}" for package, name in PEERS.items())
    # The counts differ only if an engine failed on some model in some race.
    fewest_rounds = min(len(result.rounds) for result in results)
    races = {turn.race for result in results for turn in result.rounds}
    return (
        f"Against the faster of {peers}: geometric mean {geometric_mean(speeds):.2f}×, worst {min(speeds):.2f}×. "
        f"Each figure is the median of {counted(fewest_rounds, 'round')}, from {counted(len(races), 'race')}."
    )


def markdown(rounds: list[Round], peer_versions: dict[str, str]) -> str:
    results = pool(rounds)
    sections = [
        "### For docs/performance.md",
        time_table(results),
        summary(results, peer_versions),
        memory_and_load_table(results),
        "### For the README",
        readme_table(results),
    ]
    return "\n\n".join(sections)
