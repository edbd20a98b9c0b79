//! What a count or a length costs when the model has not met it before.
//! `cargo xtask bench --counts` runs this.

mod boxes;
mod lengths;
mod networks;
mod support;

fn main() -> support::Result<()> {
    boxes::print_table()?;
    println!();
    lengths::print_table()
}
