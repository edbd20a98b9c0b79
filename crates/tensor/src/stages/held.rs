//! How a stage holds its weights.

use std::ops::Deref;
use std::sync::Arc;

/// A stage's weights, which it borrows for one eager call or shares with a model's other plans.
#[derive(Debug)]
pub enum Held<'a, T: ?Sized> {
    /// The weights belong to the caller.
    Borrowed(&'a T),
    /// The weights live as long as any stage that holds them.
    Shared(Arc<T>),
}

impl<T: ?Sized> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(weights) => weights,
            Self::Shared(weights) => weights,
        }
    }
}

impl<T: ?Sized> Clone for Held<'_, T> {
    fn clone(&self) -> Self {
        match self {
            Self::Borrowed(weights) => Self::Borrowed(weights),
            Self::Shared(weights) => Self::Shared(Arc::clone(weights)),
        }
    }
}
