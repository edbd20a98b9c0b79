"""The races' results as Markdown: the tables of docs/performance.md, and the README's short one."""

from statistics import geometric_mean

import zoo
from samples import ENGINES, PEERS, RUST_PEERS, Result, Round, pool, relative_speed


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


def rust_peers_table(results: list[Result]) -> str:
    """Writes Bandwise beside the Rust peers. Where one did not take part, the reason replaces its time."""
    rows = []
    for result in results:
        ours = result.median("bandwise")
        times = [f"{ours.run_ms:.1f}"]
        speeds = []
        peaks = [f"{ours.peak_mib:.0f}"]
        for peer in RUST_PEERS:
            if reason := result.absence(peer):
                times.append(reason)
                speeds.append("-")
                peaks.append("-")
            else:
                theirs = result.median(peer)
                times.append(f"{theirs.run_ms:.1f}")
                speeds.append(f"{theirs.run_ms / ours.run_ms:.2f}")
                peaks.append(f"{theirs.peak_mib:.0f}")
        rows.append([result.model, str(result.threads), *times, *speeds, *peaks])

    names = [ENGINES["bandwise"], *RUST_PEERS]
    time_headings = [f"{name}, ms" for name in names]
    speed_headings = [f"× {peer}" for peer in RUST_PEERS]
    peak_headings = [f"{name}, peak MiB" for name in names]
    return table(["Model", "Threads", *time_headings, *speed_headings, *peak_headings], rows)


def rust_peer_summary(results: list[Result], peer: str, version: str) -> str:
    raced = [result for result in results if not result.absence(peer)]
    if not raced:
        return f"There are no figures for {peer} {version}."
    speeds = [result.median(peer).run_ms / result.median("bandwise").run_ms for result in raced]
    return (
        f"Against {peer} {version}, in {len(raced)} of {counted(len(results), 'row')}: "
        f"geometric mean {geometric_mean(speeds):.2f}×, worst {min(speeds):.2f}×."
    )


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
    """Writes all the tables. The Rust peers get theirs if their versions are given."""
    results = pool(rounds)
    sections = [
        "### For docs/performance.md",
        time_table(results),
        summary(results, peer_versions),
        memory_and_load_table(results),
    ]
    if all(peer in peer_versions for peer in RUST_PEERS):
        sections.append(rust_peers_table(results))
        sections.append(" ".join(rust_peer_summary(results, peer, peer_versions[peer]) for peer in RUST_PEERS))
    sections += ["### For the README", readme_table(results)]
    return "\n\n".join(sections)
