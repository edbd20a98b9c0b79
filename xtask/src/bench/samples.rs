//! Reads what criterion measured, and takes medians over the samples of all rounds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Result;

/// The results for one thread count.
#[derive(Debug)]
pub(super) struct Measurements {
    pub(super) threads: usize,
    /// The cases of all groups, from the smallest to the largest.
    pub(super) cases: Vec<Case>,
}

/// One problem, and how long each contestant took over it.
#[derive(Debug)]
pub(super) struct Case {
    pub(super) group: String,
    pub(super) name: String,
    /// The number of arithmetic operations, or of bytes read and written.
    pub(super) amount: f64,
    /// Each contestant's samples from all rounds, in nanoseconds for one iteration.
    pub(super) samples: BTreeMap<String, Vec<f64>>,
}

impl Case {
    /// Returns a contestant's median time in nanoseconds, if it took part.
    pub(super) fn median_time(&self, contestant: &str) -> Option<f64> {
        let mut times = self.samples.get(contestant)?.clone();
        times.sort_by(f64::total_cmp);
        // These two are the same sample if the count is odd.
        let upper_middle = times.get(times.len() / 2)?;
        let lower_middle = times[(times.len() - 1) / 2];
        Some(lower_middle.midpoint(*upper_middle))
    }
}

impl Measurements {
    /// Reads criterion's folders, which nest by round, group, contestant and case.
    pub(super) fn read(folder: &Path, threads: usize) -> Result<Self> {
        let mut measurements = Self { threads, cases: Vec::new() };
        measurements
            .read_folder(folder)
            .map_err(|cause| format!("reading {}: {cause}", folder.display()))?;
        measurements.cases.sort_by(|a, b| a.amount.total_cmp(&b.amount).then(a.name.cmp(&b.name)));
        Ok(measurements)
    }

    /// Lists the cases of one group.
    pub(super) fn group<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Case> {
        self.cases.iter().filter(move |case| case.group == group)
    }

    fn read_folder(&mut self, folder: &Path) -> Result {
        // Criterion keeps a benchmark's latest results in a folder of this name.
        let latest = folder.join("new");
        if latest.is_dir() {
            let benchmark = read_json(&latest.join("benchmark.json"))?;
            let sample = read_json(&latest.join("sample.json"))?;
            let case =
                parse_case(&benchmark, &sample).ok_or("criterion's files have an unknown form")?;
            self.add(case);
        } else {
            for entry in fs::read_dir(folder)? {
                self.read_folder(&entry?.path())?;
            }
        }
        Ok(())
    }

    /// Adds a case, or adds its samples to those of the same case that is already known.
    fn add(&mut self, case: Case) {
        let is_same = |known: &&mut Case| known.group == case.group && known.name == case.name;
        let Some(known) = self.cases.iter_mut().find(is_same) else {
            self.cases.push(case);
            return;
        };
        for (contestant, times) in case.samples {
            known.samples.entry(contestant).or_default().extend(times);
        }
    }
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Reads one contestant's samples of one case in one round.
fn parse_case(benchmark: &Value, sample: &Value) -> Option<Case> {
    let total_times = sample["times"].as_array()?;
    let iteration_counts = sample["iters"].as_array()?;
    let mut times = Vec::new();
    for (total_time, iterations) in total_times.iter().zip(iteration_counts) {
        times.push(total_time.as_f64()? / iterations.as_f64()?);
    }

    let contestant = benchmark["function_id"].as_str()?.to_owned();
    // The throughput has one entry, whose key is its unit.
    let amount = benchmark["throughput"].as_object()?.values().next()?.as_f64()?;
    Some(Case {
        group: benchmark["group_id"].as_str()?.to_owned(),
        name: benchmark["value_str"].as_str()?.to_owned(),
        amount,
        samples: BTreeMap::from([(contestant, times)]),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Writes criterion's files for one round, in which each sample has two iterations.
    fn write_round(folder: &Path, round: usize, total_times: [f64; 3]) {
        let latest = folder.join(format!("round-{round}/matmul/bandwise/square/new"));
        let benchmark = json!({
            "group_id": "matmul",
            "function_id": "bandwise",
            "value_str": "square",
            "throughput": { "Elements": 800 },
        });
        let sample = json!({ "times": total_times, "iters": [2.0, 2.0, 2.0] });
        fs::create_dir_all(&latest).unwrap();
        fs::write(latest.join("benchmark.json"), benchmark.to_string()).unwrap();
        fs::write(latest.join("sample.json"), sample.to_string()).unwrap();
    }

    fn median_time(folder: &Path) -> Option<f64> {
        let measurements = Measurements::read(folder, 1).unwrap();
        assert_eq!(measurements.cases.len(), 1);
        measurements.cases[0].median_time("bandwise")
    }

    #[test]
    fn a_time_is_the_median_of_the_samples_of_all_rounds() {
        let folder = tempfile::tempdir().unwrap();

        write_round(folder.path(), 0, [20.0, 2.0, 4.0]);
        assert_eq!(median_time(folder.path()), Some(2.0));

        write_round(folder.path(), 1, [40.0, 900.0, 60.0]);
        assert_eq!(median_time(folder.path()), Some(15.0));
    }
}
