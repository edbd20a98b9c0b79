//! The report that explains a plan.

use crate::stages::add;
use crate::{layer, planner};

#[test]
fn an_explanation_marks_the_plan_among_its_rivals() {
    let operation = layer(64, [56, 56]);
    let explanation = planner(4).explain(&operation);
    assert_eq!(*explanation.plan(), planner(4).plan(&operation));

    let text = explanation.to_string();
    println!("{text}");
    let lines: Vec<_> = text.lines().collect();
    let chosen = "4 bands of rows by 2 bands of columns";
    assert_eq!(explanation.plan().grid().tiles(), 8);
    assert!(lines[0].starts_with(&format!("conv2d [1, 64, 56, 56]: {chosen}, about ")));
    assert!(lines[2].starts_with("  this thread"));
    let marked: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix("* ")).collect();
    assert!(matches!(marked[..], [line] if line.starts_with(chosen)));
    assert!(lines[lines.len() - 1].starts_with("  slowest leaf: halo transfers"));
}

#[test]
fn staying_is_explained_too() {
    let text = planner(4).explain(&add(&[10], &[1]).operation()).to_string();
    assert!(text.starts_with("add [10]: this thread, about "), "{text}");
    assert!(text.contains("because the work is below the grain"), "{text}");
}
