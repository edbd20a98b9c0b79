//! Records of what a run did and when, and the times of steps that follow from them.

use std::time::Instant;

use bandwise_band::executor::Event;

use super::report::{StepInfo, stages_of_step};
use crate::passes::program::Executable;

/// A function that is given a record of each segment and each lone node, as it ends.
pub(super) type Recorder<'a> = dyn FnMut(Record<'_>) + 'a;

/// A part of a run that has ended.
pub(super) enum Record<'a> {
    Segment(SegmentRecord<'a>),
    /// A node that was computed on its own, with its time.
    Node(StepInfo),
}

/// What a segment's tasks did.
pub(super) struct SegmentRecord<'a> {
    pub(super) executable: &'a Executable,
    pub(super) started: Instant,
    /// Each region that a task computed, and when it ended.
    pub(super) events: Vec<(Event, Instant)>,
}

/// The work that went into one step of a program.
struct StepActivity {
    /// When the step's last region ended.
    ended: Instant,
    /// The seconds that all workers together spent on each of the step's stages.
    stage_seconds: Vec<f64>,
}

impl SegmentRecord<'_> {
    /// The segment's stages, with the time that each took.
    ///
    /// Steps overlap, so each is given the time from the end of all those before it to its own end.
    /// A chain's time is shared among its stages in proportion to what the workers spent on them.
    pub(super) fn timed_steps(&self) -> Vec<StepInfo> {
        /// Keeps a step that took no measurable time from dividing by zero.
        const NANOSECOND: f64 = 1e-9;

        let mut timed = Vec::new();
        let mut earlier_steps_ended = self.started;
        for (step, activity) in self.activities().into_iter().enumerate() {
            let step_time = activity.ended.saturating_duration_since(earlier_steps_ended);
            let total_seconds = activity.stage_seconds.iter().sum::<f64>().max(NANOSECOND);
            for (stage, seconds) in
                stages_of_step(self.executable, step).zip(activity.stage_seconds)
            {
                timed.push(stage.with_time(step_time.mul_f64(seconds / total_seconds)));
            }
            earlier_steps_ended = earlier_steps_ended.max(activity.ended);
        }
        timed
    }

    /// Sums the events up for each step.
    fn activities(&self) -> Vec<StepActivity> {
        let mut activities = Vec::with_capacity(self.executable.labels.len());
        for labels in &self.executable.labels {
            activities
                .push(StepActivity { ended: self.started, stage_seconds: vec![0.0; labels.len()] });
        }
        for &(event, ended) in &self.events {
            let activity = &mut activities[event.step];
            activity.ended = activity.ended.max(ended);
            if let Some(started) = event.started {
                activity.stage_seconds[event.stage] += (ended - started).as_secs_f64();
            }
        }
        activities
    }
}
