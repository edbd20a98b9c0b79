//! Networks with seeded weights.

use bandwise_graph::op::{self, Blocks, Interpolation, PadMode};
use bandwise_graph::{Graph, Op, Port, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

/// A value with its channels, rows and columns.
#[derive(Clone, Copy)]
pub(crate) struct Image(Value, [usize; 3]);

pub(crate) struct Builder {
    graph: Graph,
    state: u64,
}

impl Builder {
    pub(crate) fn new(seed: u64) -> Self {
        Self { graph: Graph::new(), state: seed }
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn noise(&mut self, shape: &[usize], scale: f32) -> Tensor<f32> {
        let len = shape.iter().product();
        let values = (0..len).map(|_| (self.below(2001) as f32 / 1000.0 - 1.0) * scale).collect();
        Tensor::from_vec(values, shape).unwrap()
    }

    fn weights(&mut self, shape: &[usize]) -> Value {
        let tensor = self.noise(shape, (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt());
        self.graph.constant(tensor)
    }

    fn integers(&mut self, values: &[usize]) -> Value {
        let values: Vec<i64> = values.iter().map(|&value| value as i64).collect();
        self.graph.constant(Tensor::from_vec(values.clone(), &[values.len()]).unwrap())
    }

    fn apply(&mut self, op: impl Into<Op>, inputs: &[Value], shape: [usize; 3]) -> Image {
        Image(self.graph.apply(op, inputs).unwrap(), shape)
    }

    fn input(&mut self, shape: [usize; 3]) -> Image {
        Image(self.graph.input(Port::new("x", ElementType::F32)).unwrap(), shape)
    }

    fn finish(mut self, outputs: &[Image]) -> Graph {
        for (index, output) in outputs.iter().enumerate() {
            self.graph.output(&format!("y{index}"), output.0).unwrap();
        }
        self.graph
    }

    fn conv(&mut self, x: Image, outputs: usize, kernel: usize, options: op::Conv) -> Image {
        let [stride, dilation] =
            [&options.strides, &options.dilations].map(|it| *it.first().unwrap_or(&1));
        let weights = self.weights(&[outputs, x.1[0] / options.groups, kernel, kernel]);
        let (bias, op) =
            (self.weights(&[outputs]), Op::Conv(options.padding(kernel / 2 * dilation)));
        self.apply(
            op,
            &[x.0, weights, bias],
            [outputs, x.1[1].div_ceil(stride), x.1[2].div_ceil(stride)],
        )
    }

    fn conv_relu(&mut self, x: Image, outputs: usize, kernel: usize) -> Image {
        let y = self.conv(x, outputs, kernel, op::Conv::new());
        self.apply(Activation::Relu, &[y.0], y.1)
    }

    fn doubled(&mut self, x: Image, outputs: usize, kernel: usize) -> Image {
        let weights = self.weights(&[x.1[0], outputs, kernel, kernel]);
        let options = op::ConvTranspose::new().strides([2, 2]).padding((kernel - 1) / 2);
        let op = Op::ConvTranspose(options.output_padding([kernel % 2; 2]));
        self.apply(op, &[x.0, weights], [outputs, 2 * x.1[1], 2 * x.1[2]])
    }

    fn concat(&mut self, one: Image, other: Image) -> Image {
        self.apply(
            Op::Concat { axis: 1 },
            &[one.0, other.0],
            [one.1[0] + other.1[0], one.1[1], one.1[2]],
        )
    }

    /// Any local operation on `x`, which may also read one of `earlier`.
    fn any_layer(&mut self, x: Image, earlier: &[Image]) -> Image {
        let [channels, rows, columns] = x.1;
        let (width, is_small) = (self.pick(&[1, 3, 8, 16, 20, 36]), rows * columns < 900);
        let alike: Vec<_> = earlier.iter().copied().filter(|it| it.1[1..] == x.1[1..]).collect();
        let other = self.pick(&alike);
        match self.below(17) {
            0 => self.conv_relu(x, width, 3),
            1 => {
                let (kernel, stride, dilation) =
                    (self.pick(&[1, 3, 5]), self.pick(&[1, 2, 3]), self.pick(&[1, 2]));
                self.conv(
                    x,
                    width,
                    kernel,
                    op::Conv::new().strides([stride; 2]).dilations([dilation; 2]),
                )
            }
            2 => {
                let (kernel, stride) = (self.pick(&[3, 5, 7]), self.pick(&[1, 2]));
                self.conv(
                    x,
                    channels,
                    kernel,
                    op::Conv::new().groups(channels).strides([stride; 2]),
                )
            }
            3 if channels % 4 == 0 => self.conv(x, 12, 3, op::Conv::new().groups(4)),
            4 if is_small => {
                let kernel = self.pick(&[2, 3, 4]);
                self.doubled(x, width, kernel)
            }
            5 => {
                let (size, stride) = (self.pick(&[3, 5]), self.pick(&[1, 2]));
                let pool = op::Pool::new().size([size; 2]).strides([stride; 2]).padding(size / 2);
                let op = self.pick(&[Op::MaxPool as fn(_) -> _, Op::AveragePool])(pool);
                self.apply(op, &[x.0], [channels, rows.div_ceil(stride), columns.div_ceil(stride)])
            }
            6 => {
                let cubic = Interpolation::Cubic { coefficient: -0.75, exclude_outside: false };
                let kinds = [op::Resize::new().interpolation, Interpolation::Linear, cubic];
                let op =
                    Op::Resize(op::Resize::new().interpolation(self.pick(&kinds)).axes([2, 3]));
                let size = [1 + self.below(50), 1 + self.below(50)];
                let inputs = [Some(x.0), None, Some(self.integers(&size))];
                Image(
                    self.graph.node("resize", op, &inputs).unwrap()[0],
                    [channels, size[0], size[1]],
                )
            }
            7 if rows.min(columns) > 4 => {
                let mode =
                    self.pick(&[PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap]);
                let [top, left, bottom, right] = [0; 4].map(|_| self.below(5));
                let pads = self.integers(&[0, 0, top, left, 0, 0, bottom, right]);
                self.apply(
                    Op::Pad(mode),
                    &[x.0, pads],
                    [channels, rows + top + bottom, columns + left + right],
                )
            }
            8 if is_small && channels % 4 == 0 => {
                let op = Op::DepthToSpace(Blocks::new().channel_major(self.pick(&[false, true])));
                self.apply(op, &[x.0], [channels / 4, 2 * rows, 2 * columns])
            }
            9 if channels < 20 && rows % 2 + columns % 2 == 0 => self.apply(
                Op::SpaceToDepth(Blocks::new()),
                &[x.0],
                [4 * channels, rows / 2, columns / 2],
            ),
            10 | 11 if channels < 40 => self.concat(x, other),
            12 if channels > 1 => {
                let start = self.below(channels / 2);
                let bounds =
                    [start, start + channels.div_ceil(2), 1].map(|it| self.integers(&[it]));
                self.apply(
                    Op::Slice,
                    &[x.0, bounds[0], bounds[1], bounds[2]],
                    [channels.div_ceil(2), rows, columns],
                )
            }
            13 => {
                let (y, op) = (
                    self.conv(x, other.1[0], 3, op::Conv::new()),
                    [Op::Add, Op::Max][self.below(2)].clone(),
                );
                self.apply(op, &[y.0, other.0], y.1)
            }
            14 => {
                let gate = if self.below(2) == 0 {
                    self.apply(Op::GlobalAveragePool, &[x.0], [channels, 1, 1])
                } else {
                    self.conv(x, 1, 3, op::Conv::new())
                };
                let gate = self.apply(Activation::Sigmoid, &[gate.0], gate.1);
                self.apply(Op::Mul, &[x.0, gate.0], x.1)
            }
            15 => {
                let slopes = self.weights(&[channels, 1, 1]);
                self.apply(Op::PRelu, &[x.0, slopes], x.1)
            }
            _ => self.apply(Activation::Silu, &[x.0], x.1),
        }
    }
}

/// A random network with a few outputs, for inputs of `[channels, rows, columns]`.
pub(crate) fn random(seed: u64, shape: [usize; 3]) -> Graph {
    let mut net = Builder::new(seed);
    let input = net.input(shape);
    let mut images = vec![input, net.conv_relu(input, 16, 3)];
    for _ in 0..4 + net.below(10) {
        let back = net.pick(&[1, 1, 1, 2]);
        let image = net.any_layer(images[images.len() - back], &images);
        images.push(image);
    }
    let outputs = [images[images.len() - 1], images[images.len() - 2], net.pick(&images)];
    net.finish(&outputs)
}

/// A U-Net on one channel, with this many halvings.
pub(crate) fn unet(levels: usize) -> Graph {
    let mut net = Builder::new(1);
    let (mut x, mut skips) = (net.input([1, 0, 0]), Vec::new());
    for level in 0..levels {
        x = net.conv_relu(x, 16 << level, 3);
        x = net.conv_relu(x, 16 << level, 3);
        skips.push(x);
        x = net.apply(Op::MaxPool(op::Pool::new().size([2, 2]).strides([2, 2])), &[x.0], x.1);
    }
    x = net.conv_relu(x, 16 << levels, 3);
    while let Some(skip) = skips.pop() {
        x = net.doubled(x, skip.1[0], 2);
        x = net.concat(x, skip);
        x = net.conv_relu(x, skip.1[0], 3);
    }
    let y = net.conv(x, 1, 1, op::Conv::new());
    net.finish(&[y])
}

/// A stack of 3×3 convolutions from one channel to one.
pub(crate) fn stack(layers: usize, channels: usize) -> Graph {
    let mut net = Builder::new(2);
    let input = net.input([1, 0, 0]);
    let x = (1..layers).fold(input, |x, _| net.conv_relu(x, channels, 3));
    let y = net.conv_relu(x, 1, 3);
    net.finish(&[y])
}
