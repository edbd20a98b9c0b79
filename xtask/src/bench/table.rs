//! The tables of ratios, in Markdown.

use super::samples::{Case, Run};

const US: &str = "bandwise";

/// What a group's amounts count, and so which peak bounds it.
#[derive(Clone, Copy)]
struct Unit {
    rate: &'static str,
    peak: &'static str,
}

const FLOPS: Unit = Unit { rate: "GFLOP/s", peak: "multiply-add" };
const DOTS: Unit = Unit { rate: "Gop/s", peak: "dot product" };
const BYTES: Unit = Unit { rate: "GB/s", peak: "copy" };

const GROUPS: [(&str, Unit); 11] = [
    ("matmul", FLOPS),
    ("integer matmul", DOTS),
    ("conv", FLOPS),
    ("weight gradient", FLOPS),
    ("combine", BYTES),
    ("reduce", BYTES),
    ("transpose", BYTES),
    ("pool", BYTES),
    ("upsample", BYTES),
    ("photo", BYTES),
    ("small", BYTES),
];

/// A table for each group and thread count, and then a summary.
pub(super) fn report(runs: &[Run]) -> String {
    let mut sections = Vec::new();
    let mut summary = vec![cells(["Group", "Threads", "× the faster peer", "Worst", "% of peak"])];
    for (group, unit) in GROUPS {
        for run in runs.iter().filter(|run| run.group(group).any(|case| rate(case, US).is_some())) {
            sections.push(format!(
                "### {group}, threads: {}, in {}\n\n{}",
                run.threads,
                unit.rate,
                markdown(&group_rows(run, group, unit))
            ));
            summary.push(summary_row(run, group, unit));
        }
    }
    sections.extend(second_thread(runs));
    sections.push(format!("### Peaks\n\n{}", markdown(&peak_rows(runs))));
    sections.push(format!(
        "### Geometric means\n\n{}\n\nAbove 1, Bandwise is faster. Each figure is from the fastest \
         sample. The copy peak is that of main memory, so data in cache can pass it.",
        markdown(&summary)
    ));
    sections.join("\n\n")
}

fn rate(case: &Case, contestant: &str) -> Option<f64> {
    case.times.get(contestant).map(|time| case.amount / time)
}

fn peak(run: &Run, unit: Unit) -> Option<f64> {
    run.group("peak").filter_map(|case| rate(case, unit.peak)).reduce(f64::max)
}

fn percent_of_peak(run: &Run, case: &Case, unit: Unit) -> Option<f64> {
    Some(100.0 * rate(case, US)? / peak(run, unit)?)
}

/// The faster peer's time over ours.
fn lead(case: &Case) -> Option<f64> {
    let peers = case.times.iter().filter(|(name, _)| *name != US).map(|(_, time)| *time);
    Some(peers.reduce(f64::min)? / case.times.get(US)?)
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let logarithms: Vec<_> = values.map(f64::ln).collect();
    (!logarithms.is_empty())
        .then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

fn group_rows(run: &Run, group: &str, unit: Unit) -> Vec<Vec<String>> {
    let mut contestants = vec![US];
    for name in run.group(group).flat_map(|case| case.times.keys()) {
        if !contestants.contains(&name.as_str()) {
            contestants.push(name);
        }
    }
    let header = [&["Case"], &contestants[..], &["× the faster peer", "% of peak"]].concat();
    let rows = run.group(group).map(|case| {
        let rates = contestants.iter().map(|name| figure(rate(case, name), 1));
        let ratios = [figure(lead(case), 2), figure(percent_of_peak(run, case, unit), 0)];
        [case.name.clone()].into_iter().chain(rates).chain(ratios).collect()
    });
    [cells(header)].into_iter().chain(rows).collect()
}

fn summary_row(run: &Run, group: &str, unit: Unit) -> Vec<String> {
    let leads = || run.group(group).filter_map(lead);
    let shares = run.group(group).filter_map(|case| percent_of_peak(run, case, unit));
    vec![
        group.into(),
        run.threads.to_string(),
        figure(geometric_mean(leads()), 2),
        figure(leads().reduce(f64::min), 2),
        figure(geometric_mean(shares), 0),
    ]
}

fn peak_rows(runs: &[Run]) -> Vec<Vec<String>> {
    let rows = runs.iter().map(|run| {
        let peaks = [FLOPS, DOTS, BYTES].map(|unit| figure(peak(run, unit), 1));
        [run.threads.to_string()].into_iter().chain(peaks).collect()
    });
    let header =
        cells(["Threads", "Multiply-add, GFLOP/s", "Bytes, Gop/s", "Copy, GB/s read and written"]);
    [header].into_iter().chain(rows).collect()
}

/// Whether small operations pay for threads that they cannot use.
fn second_thread(runs: &[Run]) -> Option<String> {
    let alone = runs.iter().find(|run| run.threads == 1)?;
    let shared = runs.iter().find(|run| run.threads > 1)?;
    let more = format!("Threads: {}", shared.threads);
    let mut rows = vec![cells(["Case", "Threads: 1", &more, "Speed-up"])];
    rows.extend(alone.group("small").filter_map(|case| {
        let twin = shared.group("small").find(|twin| twin.name == case.name)?;
        let (one, many) = (*case.times.get(US)?, *twin.times.get(US)?);
        let figures = [format!("{one:.0}"), format!("{many:.0}"), format!("{:.2}", one / many)];
        Some([case.name.clone()].into_iter().chain(figures).collect())
    }));
    (rows.len() > 1).then(|| format!("### small, with more threads, in ns\n\n{}", markdown(&rows)))
}

fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

fn cells<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    texts.into_iter().map(String::from).collect()
}

/// A table whose first row is its header, padded so that it also reads well in a terminal.
fn markdown(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column == 0 { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        format!("| {} |", padded.collect::<Vec<_>>().join(" | "))
    };
    let mut rule: Vec<_> = widths.iter().map(|width| "-".repeat(width - 1) + ":").collect();
    rule[0] = "-".repeat(widths[0]);
    let lines = [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line);
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(group: &str, name: &str, times: &[(&str, f64)]) -> Case {
        let times = times.iter().map(|&(name, time)| (name.into(), time)).collect();
        Case { group: group.into(), name: name.into(), amount: 800.0, times }
    }

    #[test]
    fn ratios_are_against_the_faster_peer_and_the_higher_peak() {
        let cases = vec![
            case("peak", "before", &[("multiply-add", 10.0)]),
            case("peak", "after", &[("multiply-add", 8.0)]),
            case("matmul", "win", &[(US, 10.0), ("gemm", 80.0), ("matrixmultiply", 90.0)]),
            case("matmul", "loss", &[(US, 40.0), ("gemm", 30.0), ("matrixmultiply", 20.0)]),
        ];
        let run = Run { threads: 1, cases };
        assert_eq!(
            group_rows(&run, "matmul", FLOPS)[2],
            ["loss", "20.0", "26.7", "40.0", "0.50", "20"]
        );
        assert_eq!(summary_row(&run, "matmul", FLOPS), ["matmul", "1", "2.00", "0.50", "40"]);
        assert!(!report(&[run]).contains("### conv"));
    }
}
