//! The kernel benchmarks' report: their rates, and their ratios to the peers and to the peaks.

use super::markdown::Table;
use super::samples::{Case, Measurements};

/// Our own name among the contestants.
const BANDWISE: &str = "bandwise";

/// What a group's amounts count, and so which peak bounds its rates.
#[derive(Clone, Copy)]
struct Unit {
    /// The unit of an amount divided by nanoseconds.
    rate: &'static str,
    /// The contestant in the group `peak` that measures the highest possible rate.
    peak: &'static str,
}

const FLOAT_OPERATIONS: Unit = Unit { rate: "GFLOP/s", peak: "multiply-add" };
const INT8_OPERATIONS: Unit = Unit { rate: "Gop/s", peak: "dot product" };
const BYTES_MOVED: Unit = Unit { rate: "GB/s", peak: "copy" };

/// The groups of benchmarks, in the report's order.
const GROUPS: [(&str, Unit); 12] = [
    ("matmul", FLOAT_OPERATIONS),
    ("integer matmul", INT8_OPERATIONS),
    ("token", BYTES_MOVED),
    ("conv", FLOAT_OPERATIONS),
    ("weight gradient", FLOAT_OPERATIONS),
    ("combine", BYTES_MOVED),
    ("reduce", BYTES_MOVED),
    ("transpose", BYTES_MOVED),
    ("pool", BYTES_MOVED),
    ("upsample", BYTES_MOVED),
    ("photo", BYTES_MOVED),
    ("small", BYTES_MOVED),
];

const LEGEND: &str = "Above 1, Bandwise is faster. Each figure is from the median of the samples \
    of all rounds. The copy peak is that of main memory, so data in cache can pass it.";

/// Writes a table for each group and thread count, and then a summary.
pub(super) fn report(by_thread_count: &[Measurements]) -> String {
    let mut sections = Vec::new();
    let mut summary = Table::new(&["Group", "Threads", "× the faster peer", "Worst", "% of peak"]);
    for (group, unit) in GROUPS {
        for measurements in by_thread_count {
            if !measurements.group(group).any(|case| case.samples.contains_key(BANDWISE)) {
                continue;
            }
            let threads = measurements.threads;
            let table = group_table(measurements, group, unit);
            sections.push(format!("### {group}, threads: {threads}, in {}\n\n{table}", unit.rate));
            summary.rows.push(summary_row(measurements, group, unit));
        }
    }

    if let Some(table) = small_cases_table(by_thread_count) {
        sections.push(format!("### small, with more threads, in ns\n\n{table}"));
    }
    sections.push(format!("### Peaks\n\n{}", peak_table(by_thread_count)));
    sections.push(format!("### Geometric means\n\n{summary}\n\n{LEGEND}"));
    sections.join("\n\n")
}

fn group_table(measurements: &Measurements, group: &str, unit: Unit) -> Table {
    let mut contestants = vec![BANDWISE];
    for name in measurements.group(group).flat_map(|case| case.samples.keys()) {
        if !contestants.contains(&name.as_str()) {
            contestants.push(name);
        }
    }

    let mut headings = vec!["Case"];
    headings.extend(&contestants);
    headings.extend(["× the faster peer", "% of peak"]);

    let mut table = Table::new(&headings);
    for case in measurements.group(group) {
        let mut row = vec![case.name.clone()];
        row.extend(contestants.iter().map(|name| figure(rate(case, name), 1)));
        row.push(figure(speed_over_faster_peer(case), 2));
        row.push(figure(percent_of_peak(measurements, case, unit), 0));
        table.rows.push(row);
    }
    table
}

fn summary_row(measurements: &Measurements, group: &str, unit: Unit) -> Vec<String> {
    let mut speeds = Vec::new();
    let mut percentages = Vec::new();
    for case in measurements.group(group) {
        if let Some(speed) = speed_over_faster_peer(case) {
            speeds.push(speed);
        }
        if let Some(percentage) = percent_of_peak(measurements, case, unit) {
            percentages.push(percentage);
        }
    }

    let worst_speed = speeds.iter().copied().reduce(f64::min);
    vec![
        group.to_owned(),
        measurements.threads.to_string(),
        figure(geometric_mean(&speeds), 2),
        figure(worst_speed, 2),
        figure(geometric_mean(&percentages), 0),
    ]
}

fn peak_table(by_thread_count: &[Measurements]) -> Table {
    let mut table = Table::new(&[
        "Threads",
        "Multiply-add, GFLOP/s",
        "Int8, Gop/s",
        "Copy, GB/s read and written",
    ]);
    for measurements in by_thread_count {
        let mut row = vec![measurements.threads.to_string()];
        for unit in [FLOAT_OPERATIONS, INT8_OPERATIONS, BYTES_MOVED] {
            row.push(figure(peak(measurements, unit), 1));
        }
        table.rows.push(row);
    }
    table
}

/// Shows whether small operations pay for threads that they cannot use, if they were timed both on
/// one thread and on more.
fn small_cases_table(by_thread_count: &[Measurements]) -> Option<Table> {
    let serial = by_thread_count.iter().find(|measurements| measurements.threads == 1)?;
    let parallel = by_thread_count.iter().find(|measurements| measurements.threads > 1)?;

    let parallel_heading = format!("Threads: {}", parallel.threads);
    let mut table = Table::new(&["Case", "Threads: 1", &parallel_heading, "Speed-up"]);
    for case in serial.group("small") {
        if let Some(parallel_case) = parallel.group("small").find(|other| other.name == case.name)
            && let Some(serial_time) = case.median_time(BANDWISE)
            && let Some(parallel_time) = parallel_case.median_time(BANDWISE)
        {
            table.rows.push(vec![
                case.name.clone(),
                format!("{serial_time:.0}"),
                format!("{parallel_time:.0}"),
                format!("{:.2}", serial_time / parallel_time),
            ]);
        }
    }
    if table.rows.is_empty() { None } else { Some(table) }
}

fn rate(case: &Case, contestant: &str) -> Option<f64> {
    Some(case.amount / case.median_time(contestant)?)
}

/// Returns the highest rate among the cases that measure this unit's peak.
fn peak(measurements: &Measurements, unit: Unit) -> Option<f64> {
    measurements.group("peak").filter_map(|case| rate(case, unit.peak)).reduce(f64::max)
}

fn percent_of_peak(measurements: &Measurements, case: &Case, unit: Unit) -> Option<f64> {
    Some(100.0 * rate(case, BANDWISE)? / peak(measurements, unit)?)
}

fn speed_over_faster_peer(case: &Case) -> Option<f64> {
    let peers = case.samples.keys().filter(|name| *name != BANDWISE);
    let faster_peer_time = peers.filter_map(|peer| case.median_time(peer)).reduce(f64::min)?;
    Some(faster_peer_time / case.median_time(BANDWISE)?)
}

fn geometric_mean(values: &[f64]) -> Option<f64> {
    if values.is_empty() {
        return None;
    }
    let sum_of_logarithms: f64 = values.iter().map(|value| value.ln()).sum();
    Some((sum_of_logarithms / values.len() as f64).exp())
}

/// Writes a number for a table's cell, or a dash if it was not measured.
fn figure(value: Option<f64>, decimals: usize) -> String {
    match value {
        Some(value) => format!("{value:.decimals$}"),
        None => "-".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a case in which each contestant has one sample.
    fn case(group: &str, name: &str, times: &[(&str, f64)]) -> Case {
        let samples = times.iter().map(|&(name, time)| (name.into(), vec![time])).collect();
        Case { group: group.into(), name: name.into(), amount: 800.0, samples }
    }

    #[test]
    fn ratios_are_against_the_faster_peer_and_the_higher_peak() {
        let cases = vec![
            case("peak", "before", &[("multiply-add", 10.0)]),
            case("peak", "after", &[("multiply-add", 8.0)]),
            case("matmul", "win", &[(BANDWISE, 10.0), ("gemm", 80.0), ("matrixmultiply", 90.0)]),
            case("matmul", "loss", &[(BANDWISE, 40.0), ("gemm", 30.0), ("matrixmultiply", 20.0)]),
        ];
        let measurements = Measurements { threads: 1, cases };

        let table = group_table(&measurements, "matmul", FLOAT_OPERATIONS);
        assert_eq!(table.rows[1], ["loss", "20.0", "26.7", "40.0", "0.50", "20"]);

        let summary = summary_row(&measurements, "matmul", FLOAT_OPERATIONS);
        assert_eq!(summary, ["matmul", "1", "2.00", "0.50", "40"]);

        let report = report(&[measurements]);
        assert!(report.contains("| matmul |       1 |              2.00 |  0.50 |        40 |"));
        assert!(!report.contains("### conv"));
    }
}
