//! The plans that a model has compiled most recently.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bandwise_view::Layout;

use crate::compile::Plan;
use crate::error::Result;
use crate::run::same_steps;

const CAPACITY: usize = 32;

/// All that a plan depends on, besides the model.
#[derive(Debug)]
pub(crate) struct Key {
    pub(crate) inputs: Vec<Layout>,
    /// Empty when the results go to new tensors.
    pub(crate) outputs: Vec<Layout>,
    pub(crate) workers: usize,
}

impl Key {
    fn matches(&self, other: &Self) -> bool {
        let same = |left: &[Layout], right: &[Layout]| {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| same_steps(a, b))
        };
        self.workers == other.workers
            && same(&self.inputs, &other.inputs)
            && same(&self.outputs, &other.outputs)
    }
}

/// The most recently used plan is the last.
#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<Vec<(Key, Arc<Plan>)>>);

impl Cache {
    /// The lock is not held while compiling: a thread that waits for rayon there may steal another
    /// run of the same model.
    pub(crate) fn get_or_compile(
        &self,
        key: Key,
        compile: impl FnOnce(&Key) -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        if let Some(plan) = find(&mut self.lock(), &key) {
            return Ok(plan);
        }
        let plan = Arc::new(compile(&key)?);
        let mut plans = self.lock();
        if find(&mut plans, &key).is_none() {
            if plans.len() == CAPACITY {
                plans.remove(0);
            }
            plans.push((key, plan.clone()));
        }
        Ok(plan)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Key, Arc<Plan>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find(plans: &mut [(Key, Arc<Plan>)], key: &Key) -> Option<Arc<Plan>> {
    let position = plans.iter().rposition(|(other, _)| other.matches(key))?;
    plans[position..].rotate_left(1);
    plans.last().map(|(_, plan)| plan.clone())
}
