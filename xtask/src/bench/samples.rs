//! Reading what criterion measured.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Result;

/// The results for one thread count.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) threads: usize,
    pub(super) cases: Vec<Case>,
}

/// One problem, and how long each contestant took over it.
#[derive(Debug)]
pub(super) struct Case {
    pub(super) group: String,
    pub(super) name: String,
    /// The floating-point operations, or the bytes read and written.
    pub(super) amount: f64,
    /// The nanoseconds of each contestant's fastest sample, which a busy machine disturbs least.
    pub(super) times: BTreeMap<String, f64>,
}

impl Run {
    /// Reads criterion's folders, which nest by round, group, contestant and case.
    pub(super) fn read(folder: &Path, threads: usize) -> Result<Self> {
        let mut run = Self { threads, cases: Vec::new() };
        run.visit(folder).map_err(|cause| format!("reading {}: {cause}", folder.display()))?;
        run.cases.sort_by(|a, b| a.amount.total_cmp(&b.amount).then(a.name.cmp(&b.name)));
        Ok(run)
    }

    fn visit(&mut self, folder: &Path) -> Result {
        let latest = folder.join("new");
        if latest.is_dir() {
            let read = |name| -> Result<Value> {
                Ok(serde_json::from_slice(&fs::read(latest.join(name))?)?)
            };
            let added = self.add(&read("benchmark.json")?, &read("sample.json")?);
            return Ok(added.ok_or("criterion's files have an unknown form")?);
        }
        fs::read_dir(folder)?.try_for_each(|entry| self.visit(&entry?.path()))
    }

    fn add(&mut self, benchmark: &Value, sample: &Value) -> Option<()> {
        let text = |key: &str| Some(benchmark[key].as_str()?.to_owned());
        let numbers = |key: &str| Some(sample[key].as_array()?.iter().filter_map(Value::as_f64));
        let times = numbers("times")?.zip(numbers("iters")?).map(|(time, count)| time / count);
        let fastest = times.reduce(f64::min)?;
        let amount = benchmark["throughput"].as_object()?.values().next()?.as_f64()?;
        let (group, name) = (text("group_id")?, text("value_str")?);
        let known = self.cases.iter().position(|case| case.group == group && case.name == name);
        let index = known.unwrap_or_else(|| {
            self.cases.push(Case { group, name, amount, times: BTreeMap::new() });
            self.cases.len() - 1
        });
        let time = self.cases[index].times.entry(text("function_id")?).or_insert(fastest);
        *time = time.min(fastest);
        Some(())
    }

    pub(super) fn group<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Case> {
        self.cases.iter().filter(move |case| case.group == group)
    }
}
