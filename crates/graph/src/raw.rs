//! What `bandwise-train` shares with this crate. It may change in any release.

use std::collections::HashMap;

use bandwise_ops::Unary;
use bandwise_simd::{Activation, Isa};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::{Function, VolumeFrame, VolumeGeometry};
use bandwise_view::Window;

use crate::error::{Error, Result};
use crate::ir::operators::{Input, conv, lookup, window};
use crate::ir::{Graph, Id, Info, Net, Op, Port, Value, lower, op};
use crate::options::{Options, Target};
use crate::passes::rewrite::recognise_activations;

/// A graph for inputs of fixed shapes, which knows each value's shape as soon as it is added.
#[derive(Debug)]
pub struct ShapedGraph {
    pub graph: Graph,
    target: Target,
    /// Of its nodes, only the elementwise are kept. What the others read counts as its outputs.
    net: Net,
    ids: Vec<Id>,
}

impl ShapedGraph {
    pub fn new(options: &Options) -> Result<Self> {
        let mut net = Net::with_capacity(0);
        // Value 0 stands for the seed.
        net.push_value(Info {
            element_type: ElementType::U64,
            shape: Default::default(),
            constant: None,
        });
        Ok(Self {
            graph: Graph::new(),
            target: Target::new(options.clone())?,
            net,
            ids: Vec::new(),
        })
    }

    pub fn input(
        &mut self,
        name: &str,
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<Value> {
        crate::ir::operators::checked_len(shape).map_err(|fault| fault.at(name, "Input"))?;
        let value =
            self.graph.input(Port::new(name, element_type).with_shape(shape.iter().copied()))?;
        self.ids.push(self.net.push_value(Info {
            element_type,
            shape: shape.into(),
            constant: None,
        }));
        Ok(value)
    }

    pub fn constant(&mut self, tensor: AnyTensor) -> Value {
        self.ids.push(self.net.push_value(Info::of(tensor.clone())));
        self.graph.constant(tensor)
    }

    /// After an error it is of no further use.
    pub fn node(&mut self, name: &str, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let outputs = self.graph.node(name, op, inputs)?;
        let node = &self.graph.nodes[self.graph.nodes.len() - 1];
        // Types without kernels are lowered as those that they are computed in.
        let (signature, net) = (lookup(&node.op).signature, &mut self.net);
        let inputs = node.inputs.iter().enumerate().map(|(position, input)| {
            let (at, is_data) = ((*input)?, signature.input(position) == Input::Data);
            let wide = signature.domain.widened(self.graph.types[at]).filter(|_| is_data);
            Some(retyped(net, self.ids[at], wide.unwrap_or(self.graph.types[at])))
        });
        let (inputs, kept) =
            (inputs.chain(node.op.is_random().then_some(Some(0))).collect(), net.nodes.len());
        let results = lower(net, &self.target, node, inputs).map_err(|fault| node.blame(fault))?;
        self.ids.extend(
            results
                .into_iter()
                .zip(&node.outputs)
                .map(|(id, &at)| retyped(net, id, self.graph.types[at])),
        );
        for node in self.net.nodes.split_off(kept) {
            if node.function().is_some() {
                self.net.nodes.push(node)
            } else {
                self.net.outputs.extend(node.inputs)
            }
        }
        Ok(outputs)
    }

    fn id(&self, value: Value) -> Id {
        self.ids[self.graph.index(value).expect("the value is of this graph")]
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        self.net.shape(self.id(value))
    }

    /// The elements, if they follow from constants and shapes.
    pub fn known(&self, value: Value) -> Option<&AnyTensor> {
        self.net.values[self.id(value)].constant.as_ref()
    }

    /// The values that are an activation of another, with that, as far as `result` needs them. Those
    /// that are spelled out as arithmetic are among them.
    pub fn activations(&self, result: Value) -> HashMap<Value, (Activation, Value)> {
        let mut net = self.net.clone();
        net.outputs.push(self.id(result));
        recognise_activations(&mut net);
        let values = HashMap::<Id, Value>::from_iter(
            self.ids.iter().enumerate().rev().map(|(at, &id)| (id, self.graph.value(at))),
        );
        let found = net.nodes.iter().filter_map(|node| {
            let Function::Map(Unary::Activation(activation)) = node.function()? else {
                return None;
            };
            Some((*values.get(&node.outputs[0])?, (activation, *values.get(&node.inputs[0])?)))
        });
        found.collect()
    }

    pub fn allows_winograd(&self) -> bool {
        self.target.options.winograd
    }
}

fn retyped(net: &mut Net, id: Id, to: ElementType) -> Id {
    let Info { element_type, shape, constant } = &net.values[id];
    if *element_type == to {
        return id;
    }
    let constant = constant.as_ref().and_then(|it| it.cast(to).ok());
    net.push_value(Info { element_type: to, shape: shape.clone(), constant })
}

pub fn name(op: &Op) -> &'static str {
    lookup(op).name
}

pub fn isa(options: &Options) -> Isa {
    options.isa
}

pub fn seed(options: &Options) -> u64 {
    options.seed
}

/// How a convolution lies over its input, given the shapes of that and of its weights.
pub fn convolution(
    op: &Op,
    input: &[usize],
    weights: &[usize],
) -> Result<(VolumeGeometry, VolumeFrame)> {
    let resolved = conv::geometry(op, weights).and_then(|geometry| {
        crate::error::ensure!(
            input.len() == weights.len(),
            "its input {input:?} and its weights {weights:?} differ in rank"
        );
        Ok((geometry, conv::frame(op, &weights[2..], &input[2..], false)?.0))
    });
    resolved.map_err(|fault| fault.at("", name(op)))
}

/// A pool's windows, with their padding, over these spatial sizes.
pub fn pool_windows(options: &op::Pool, size: &[usize]) -> Result<Vec<Window>, Error> {
    let resolved = window::windows(&options.size, &options.strides, &options.dilations).and_then(
        |mut windows| {
            windows.iter_mut().for_each(|window| *window = window.ceil_mode(options.ceil_mode));
            window::slide(&mut windows, &options.padding, size).map(|_| windows.to_vec())
        },
    );
    resolved.map_err(|fault| fault.at("", "Pool"))
}
