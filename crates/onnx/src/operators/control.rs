//! If and Loop, and the operators that are loops in another form.
//!
//! A subgraph here reads outer values by name. In the graph they are its last inputs, but for
//! constants, which it gets itself so that they are folded and packed. A weight keeps its name
//! there, by which training knows it for the same.

use bandwise_graph::{Dim, Graph, Port};

use super::*;
use crate::body::Body;
use crate::site::{Outputs, Scope};

/// What a subgraph gives.
struct Results {
    values: Vec<Value>,
    /// The shapes that the last of them are declared to have.
    shapes: Vec<Option<Vec<Dim>>>,
}

type Build<'a> = Box<dyn FnOnce(&mut Site, Vec<Value>) -> Result<Results> + 'a>;

impl Site<'_> {
    fn port(&mut self, of: ElementType) -> Result<Value> {
        let name = self.graph.inputs().len().to_string();
        Ok(self.graph.input(Port::new(name, of))?)
    }

    /// An input for a value of the outer graph.
    fn port_for(&mut self, outer: &Site, value: Value) -> Result<Value> {
        let parts =
            outer.unpacked(&[value]).into_iter().map(|it| self.port(outer.graph.element_type(it)?));
        let parts = parts.collect::<Outputs>()?;
        Ok(self.packed(parts, &[outer.is_sequence(value)])[0])
    }

    /// A graph whose inputs are some scalars, then `given`, then what is captured. It comes with the
    /// values to pass for all but the scalars, and with which of its results are sequences.
    fn subgraph(
        &self,
        scalars: &[ElementType],
        given: &[Value],
        build: Build<'_>,
    ) -> Result<(Graph, Vec<Value>, Vec<bool>)> {
        let (mut scope, mut passed) = (Scope::default(), given.to_vec());
        let inner = &mut scope.site(self.name, self.stored, self.captures);
        let mut inputs = scalars.iter().map(|&of| inner.port(of)).collect::<Outputs>()?;
        for &value in given {
            inputs.push(inner.port_for(self, value)?);
        }
        for name in self.captures {
            let Some(value) = self.named(name) else {
                invalid!("it reads {name:?}, which nothing defines")
            };
            let constant = self.graph.constant_value(value).filter(|_| !self.is_sequence(value));
            let own = match constant {
                Some(tensor) => match self.weight_names.get(&value) {
                    Some(weight) => inner
                        .graph
                        .find_weight(weight)
                        .unwrap_or_else(|_| inner.weight(weight, tensor.clone())),
                    None => inner.graph.constant(tensor.clone()),
                },
                None => inner.port_for(self, value).inspect(|_| passed.push(value))?,
            };
            inner.names.insert(name.clone(), own);
        }
        let Results { values, mut shapes } = build(inner, inputs)?;
        let outputs = inner.unpacked(&values);
        shapes.splice(..0, vec![None; outputs.len().saturating_sub(shapes.len())]);
        for (at, (value, shape)) in outputs.into_iter().zip(shapes).enumerate() {
            match shape {
                Some(shape) => inner.graph.output_with_shape(&at.to_string(), value, &shape),
                None => inner.graph.output(&at.to_string(), value),
            }?;
        }
        let kinds = values.iter().map(|&value| inner.is_sequence(value)).collect();
        Ok((scope.graph, self.unpacked(&passed), kinds))
    }

    /// A loop that carries the first of `given`. `build` gets the trip, the condition and those, and
    /// gives the condition, the carried values and what is to be stacked.
    fn repeat(
        &mut self,
        ends: [Option<Value>; 2],
        given: &[Value],
        carried: usize,
        build: Build<'_>,
    ) -> Outputs {
        let (body, passed, kinds) =
            self.subgraph(&[ElementType::I64, ElementType::Bool], given, build)?;
        let is_carried = |at: usize| (1..=carried).contains(&at) && self.is_sequence(given[at - 1]);
        if kinds.len() <= carried || (0..kinds.len()).any(|at| kinds[at] != is_carried(at)) {
            invalid!(
                "its body must give a condition, {carried} values of the kinds that it takes, and tensors"
            );
        }
        let op = Op::Loop(Loop::new(body, self.unpacked(&given[..carried]).len()));
        let results = self.apply_optional(
            op,
            &Vec::from_iter(ends.into_iter().chain(passed.into_iter().map(Some))),
        )?;
        Ok(self.packed(results, &kinds[1..]))
    }

    /// Goes along the first axis of each of `given` after the `states`, and stacks what `build` gives
    /// after those.
    fn scan(&mut self, given: &[Value], states: usize, build: Build<'_>) -> Outputs {
        // Empty matrices of as many rows can be joined only if those agree.
        let mut columns = Vec::new();
        for &scanned in &given[states..] {
            let shape = [self.size_of(scanned, 0)?, self.list(&[0i64])?];
            let shape = self.apply(Op::Concat { axis: 0 }, &shape)?;
            columns.push(self.full(shape, 0.0, shape)?);
        }
        let joined = self.apply(Op::Concat { axis: 1 }, &columns)?;
        let trips = self.size_of(joined, 0)?;
        self.repeat(
            [Some(trips), None],
            given,
            states,
            Box::new(|site, mut inputs| {
                let (trip, condition) = (inputs.remove(0), inputs.remove(0));
                for input in &mut inputs[states..] {
                    *input = site.apply(Op::Gather { axis: 0 }, &[*input, trip])?;
                }
                let mut results = build(site, inputs)?;
                results.values.insert(0, condition);
                Ok(results)
            }),
        )
    }
}

/// Adds a body, whose outputs from `first_stacked` on are to be stacked.
fn add(body: Body, site: &mut Site, inputs: &[Value], first_stacked: usize) -> Result<Results> {
    let shapes =
        body.outputs.iter().skip(first_stacked).map(|output| output.shape.clone()).collect();
    Ok(Results { values: body.add(site, inputs)?, shapes })
}

pub(super) fn branch(node: &mut Node) -> Result<Recipe> {
    let bodies = [node.body("then_branch")?, node.body("else_branch")?];
    recipe(move |site| {
        let [condition] = site.exactly()?;
        let [then, otherwise] = bodies.map(|body| {
            site.subgraph(&[], &[], Box::new(|site, _| add(body, site, &[], usize::MAX)))
        });
        let ((then, passed, kinds), (otherwise, _, other_kinds)) = (then?, otherwise?);
        if kinds != other_kinds {
            invalid!("its branches differ in the number or the kinds of their outputs");
        }
        let inputs: Vec<_> = [condition].into_iter().chain(passed).map(Some).collect();
        let results = site.apply_optional(Op::If(then.into(), otherwise.into()), &inputs)?;
        Ok(site.packed(results, &kinds))
    })
}

pub(super) fn repeat(node: &mut Node) -> Result<Recipe> {
    let body = node.body("body")?;
    recipe(move |site| {
        let (given, ends) = (site.inputs_from(2)?, [site.input(0), site.input(1)]);
        site.repeat(
            ends,
            &given,
            given.len(),
            Box::new(|site, inputs| add(body, site, &inputs, 1 + given.len())),
        )
    })
}

/// The axis of each scanned input or stacked output, and whether it runs backwards.
struct Orientations([Vec<i64>; 2]);

impl Orientations {
    fn of(node: &mut Node, names: [&str; 2]) -> Result<Self> {
        Ok(Self([
            node.ints(names[0])?.unwrap_or_default(),
            node.ints(names[1])?.unwrap_or_default(),
        ]))
    }

    /// Brings inputs to run forwards along their first axes, or outputs from there.
    fn apply(&self, site: &mut Site, values: &mut [Value], are_inputs: bool) -> Result<()> {
        if self.0.iter().any(|list| !list.is_empty() && list.len() != values.len()) {
            invalid!(
                "its axes and directions {:?} are not one for each of {}",
                self.0,
                values.len()
            );
        }
        for (at, value) in values.iter_mut().enumerate() {
            let [axis, backwards] =
                self.0.each_ref().map(|list| list.get(at).copied().unwrap_or(0));
            let (from, to) = if are_inputs { (saturate(axis), 0) } else { (0, saturate(axis)) };
            *value = site.apply(Op::MoveAxis { from, to }, &[*value])?;
            if backwards != 0 {
                let [start, end, axis, step] =
                    [-1, i64::MIN, to as i64, -1].map(|it| site.list(&[it]));
                *value = site.apply(Op::Slice, &[*value, start?, end?, axis?, step?])?;
            }
        }
        Ok(())
    }
}

/// In opset 8, everything has a batch axis first, and the lengths come before the other inputs.
pub(super) fn scan(node: &mut Node) -> Result<Recipe> {
    let (body, scanned, has_batch) =
        (node.body("body")?, node.required("num_scan_inputs", Node::size)?, node.opset < 9);
    let read = Orientations::of(
        node,
        ["scan_input_axes", if has_batch { "directions" } else { "scan_input_directions" }],
    )?;
    let written = Orientations::of(node, ["scan_output_axes", "scan_output_directions"])?;
    if has_batch && node.proto.inputs.first().is_some_and(|lengths| !lengths.is_empty()) {
        node.lack("sequence_lens");
    }
    let one = move |site: &mut Site, mut given: Vec<Value>| {
        let Some(states) = given.len().checked_sub(scanned).filter(|_| scanned > 0) else {
            invalid!("it cannot scan {scanned} of {} inputs", given.len());
        };
        read.apply(site, &mut given[states..], true)?;
        let mut results =
            site.scan(&given, states, Box::new(|site, inputs| add(body, site, &inputs, states)))?;
        written.apply(site, &mut results[states..], false)?;
        Ok(results)
    };
    recipe(move |site| match site.inputs_from(usize::from(has_batch))? {
        given if has_batch => site.scan(
            &given,
            0,
            Box::new(|site, it| Ok(Results { values: one(site, it)?, shapes: Vec::new() })),
        ),
        given => one(site, given),
    })
}

pub(super) fn sequence_map(node: &mut Node) -> Result<Recipe> {
    let body = node.body("body")?;
    let types: Vec<_> =
        body.outputs.iter().map(|output| node.element_type(output.data_type)).collect();
    recipe(move |site| {
        let ([first], carried) = (site.leading(site.inputs.len())?, types.len());
        let trips = site.on_sequence(Sequence::Length, &[first])?;
        let mut given = types.into_iter().map(|of| site.empty_sequence(of)).collect::<Outputs>()?;
        given.extend(site.inputs_from(0)?);
        site.repeat(
            [Some(trips), None],
            &given,
            carried,
            Box::new(|site, mut values| {
                let (mut inputs, trip) = (values.split_off(2 + carried), values.remove(0));
                for input in &mut inputs {
                    if site.is_sequence(*input) {
                        *input = site.on_sequence(Sequence::At, &[*input, trip])?;
                    }
                }
                for (sequence, result) in values[1..].iter_mut().zip(body.add(site, &inputs)?) {
                    *sequence = site.on_sequence(Sequence::Insert, &[*sequence, result])?;
                }
                Ok(Results { values, shapes: Vec::new() })
            }),
        )
    })
}
