//! Layouts, views and windows, through the public interface.

mod bits;
mod refusals;
mod transforms;
mod windows;
