//! The kernels beside their peers and the machine's peaks. `cargo xtask bench` runs this for each
//! round and thread count, and turns criterion's results into tables.
//!
//! A benchmark is named `group/contestant/case`. Every contestant is called from the main thread,
//! as a program would call it, and writes into memory that is already allocated.

mod conv;
mod elementwise;
mod harness;
mod images;
mod integer;
mod matmul;
mod peak;
mod reduce;
mod rivals;
mod small;
mod token;

use harness::Harness;

fn main() {
    let mut harness = Harness::from_arguments();
    // A shared machine's speed drifts, so the peaks are measured twice and the higher counts.
    peak::run(&mut harness, "before");
    matmul::run(&mut harness);
    integer::run(&mut harness);
    token::run(&mut harness);
    conv::run(&mut harness);
    elementwise::run(&mut harness);
    reduce::run(&mut harness);
    images::run(&mut harness);
    small::run(&mut harness);
    peak::run(&mut harness, "after");
}
