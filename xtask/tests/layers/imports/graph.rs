//! Turns imports into a graph over sibling modules, and finds the cycles in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::resolve::Import;

/// Sibling modules each of which imports all the others, directly or through one another.
pub(crate) struct Cycle {
    /// The modules' paths, in alphabetical order.
    pub(crate) modules: Vec<String>,
    /// The edges among those modules, each with the place and text of the imports that make it.
    edges: Graph,
}

/// An edge from one module to a sibling, where each stands for all its descendants too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    from: String,
    to: String,
}

type Graph = BTreeMap<Edge, Vec<String>>;

/// Finds the cycles: the graph's strongly connected components that have more than one module.
pub(super) fn cycles(imports: &[Import]) -> Vec<Cycle> {
    let mut graph = Graph::new();
    for import in imports {
        if let Some(edge) = edge_between_siblings(import) {
            let description = format!("{}:{}: {}", import.file.display(), import.line, import.path);
            graph.entry(edge).or_default().push(description);
        }
    }

    let mut components = BTreeSet::new();
    for edge in graph.keys() {
        let start = edge.from.as_str();
        let mut component = reachable_from(start, &graph);
        component.retain(|module| reachable_from(module, &graph).contains(start));
        if !component.is_empty() {
            components.insert(component);
        }
    }

    let mut cycles = Vec::new();
    for component in components {
        let mut edges = graph.clone();
        edges.retain(|edge, _| component.contains(&*edge.from) && component.contains(&*edge.to));
        cycles.push(Cycle { modules: component.into_iter().map(str::to_owned).collect(), edges });
    }
    cycles
}

/// Lifts an import to the two children of the closest module that holds both of its ends. There are
/// none if one end holds the other.
fn edge_between_siblings(import: &Import) -> Option<Edge> {
    let fork = import.from.iter().zip(&import.to).position(|(from, to)| from != to)?;
    Some(Edge { from: import.from[..=fork].join("::"), to: import.to[..=fork].join("::") })
}

/// Finds the modules that one or more edges lead to from `start`.
fn reachable_from<'a>(start: &'a str, graph: &'a Graph) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut unvisited = vec![start];
    while let Some(module) = unvisited.pop() {
        for edge in graph.keys() {
            if edge.from == module && reached.insert(edge.to.as_str()) {
                unvisited.push(&edge.to);
            }
        }
    }
    reached
}

impl fmt::Display for Cycle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "import cycle among {}", self.modules.join(", "))?;
        for (edge, imports) in &self.edges {
            writeln!(formatter, "  {} -> {}", edge.from, edge.to)?;
            for import in imports {
                writeln!(formatter, "    {import}")?;
            }
        }
        Ok(())
    }
}
