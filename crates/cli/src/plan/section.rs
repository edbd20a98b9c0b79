//! The parts of a plan that the table and the picture both show.

use bandwise::graph::{ChainInfo, StageInfo, StepInfo, Summary};

use crate::measure::milliseconds;
use crate::size::format_bytes;

/// Something that holds for the whole plan, such as the size of its workspace.
pub(super) struct Fact {
    pub(super) name: &'static str,
    pub(super) value: String,
}

/// A chain, or the steps between two chains.
pub(super) struct Section<'a> {
    pub(super) heading: String,
    pub(super) chain: Option<&'a ChainInfo>,
    pub(super) steps: &'a [StepInfo],
}

/// Cuts a plan's steps into sections, none of which is empty.
pub(super) fn sections(summary: &Summary) -> Vec<Section<'_>> {
    let steps = summary.steps();
    let mut sections = Vec::new();
    let mut end_of_last_chain = 0;
    for (index, chain) in summary.chains().iter().enumerate() {
        sections.push(Section::unchained(&steps[end_of_last_chain..chain.steps.start]));
        sections.push(Section {
            heading: chain_heading(index + 1, chain),
            chain: Some(chain),
            steps: &steps[chain.steps.clone()],
        });
        end_of_last_chain = chain.steps.end;
    }
    sections.push(Section::unchained(&steps[end_of_last_chain..]));
    sections.retain(|section| !section.steps.is_empty());
    sections
}

impl<'a> Section<'a> {
    fn unchained(steps: &'a [StepInfo]) -> Self {
        Self { heading: "Whole tensors".to_owned(), chain: None, steps }
    }

    /// How the step at this index is banded, if the section is a chain.
    pub(super) fn stage(&self, index: usize) -> Option<&'a StageInfo> {
        self.chain.map(|chain| &chain.stages[index])
    }
}

fn chain_heading(number: usize, chain: &ChainInfo) -> String {
    let [down, across] = chain.tiles;
    let groups = chain.crews;
    let plural = if groups == 1 { "" } else { "s" };
    let threads = chain.team;
    let rolling_buffers = format_bytes(chain.ring_bytes);
    let time = milliseconds(chain.predicted_time);
    format!(
        "Chain {number}: {down}×{across} tiles, {groups} thread group{plural} of {threads}, \
         rolling buffers {rolling_buffers}, {time:.3} ms"
    )
}

/// The rows of a stage's rolling buffer, or `None` if its whole result is kept.
pub(super) fn rolling_rows(stage: &StageInfo) -> Option<usize> {
    Some(stage.ring_rows).filter(|&rows| rows != 0)
}

/// How many rows of a stage's result are kept, in words.
pub(super) fn kept_rows_text(stage: &StageInfo) -> String {
    match rolling_rows(stage) {
        Some(rows) => rows.to_string(),
        None => "all".to_owned(),
    }
}
