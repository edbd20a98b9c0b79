//! Layouts, views and windows, through the public interface.

mod refusals;
mod transforms;
mod windows;
