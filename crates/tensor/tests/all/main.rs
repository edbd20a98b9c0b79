//! The eager API and the executor, through the public interface.

mod conv;
mod display;
mod elementwise;

mod interop;
mod matmul;
mod planning;
mod rearrange;
mod support;
mod values;
