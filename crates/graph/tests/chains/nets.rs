//! Convolutional networks with seeded weights. Each has the input `x`, and outputs `y0`, `y1`, ….

use bandwise_graph::op::{self, Blocks, Interpolation, PadMode};
use bandwise_graph::{Graph, Op, Port, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::support::Random;

/// A random network with three outputs, for inputs of this shape with any batch size.
pub(crate) fn random_net(seed: u64, [_, channels, rows, columns]: [usize; 4]) -> Graph {
    let mut net = Builder::new(seed);
    let input = net.input(Size { channels, rows, columns });
    let mut images = vec![input, net.conv_relu(input, 16, 3)];
    let layers = 4 + net.random.below(10);
    for _ in 0..layers {
        // Most layers read the latest image. The others make a fork.
        let steps_back = net.random.pick(&[1, 1, 1, 2]);
        let image = net.random_layer(images[images.len() - steps_back], &images);
        images.push(image);
    }
    let outputs = [images[images.len() - 1], images[images.len() - 2], net.random.pick(&images)];
    net.finish(&outputs)
}

/// A U-Net on one channel, which halves the image this many times.
pub(crate) fn unet(levels: usize) -> Graph {
    let mut net = Builder::new(1);
    let mut x = net.input(ANY_GREY_IMAGE);
    let mut skips = Vec::new();
    for level in 0..levels {
        x = net.conv_relu(x, 16 << level, 3);
        x = net.conv_relu(x, 16 << level, 3);
        skips.push(x);
        let pool = Op::MaxPool(op::Pool::new().size([2, 2]).strides([2, 2]));
        x = net.apply(pool, &[x.value], x.size.strided(2));
    }
    x = net.conv_relu(x, 16 << levels, 3);
    while let Some(skip) = skips.pop() {
        x = net.upsampling_conv(x, skip.size.channels, 2);
        x = net.concat(x, skip);
        x = net.conv_relu(x, skip.size.channels, 3);
    }
    let y = net.conv(x, 1, 1, op::Conv::new());
    net.finish(&[y])
}

/// A stack of 3×3 convolutions from one channel to one, with this many channels between them.
pub(crate) fn conv_stack(layers: usize, channels: usize) -> Graph {
    let mut net = Builder::new(2);
    let mut x = net.input(ANY_GREY_IMAGE);
    for _ in 1..layers {
        x = net.conv_relu(x, channels, 3);
    }
    let y = net.conv_relu(x, 1, 3);
    net.finish(&[y])
}

/// The input of a network whose layers do not depend on the rows and columns.
const ANY_GREY_IMAGE: Size = Size { channels: 1, rows: 0, columns: 0 };

#[derive(Clone, Copy)]
struct Size {
    channels: usize,
    rows: usize,
    columns: usize,
}

impl Size {
    /// The size after a padded window with this stride.
    fn strided(self, stride: usize) -> Self {
        Self { rows: self.rows.div_ceil(stride), columns: self.columns.div_ceil(stride), ..self }
    }

    fn has_pixels_of(self, other: Self) -> bool {
        self.rows == other.rows && self.columns == other.columns
    }
}

/// A value of the graph, with the size that it will have.
#[derive(Clone, Copy)]
struct Image {
    value: Value,
    size: Size,
}

struct Builder {
    graph: Graph,
    random: Random,
}

impl Builder {
    fn new(seed: u64) -> Self {
        Self { graph: Graph::new(), random: Random::new(seed) }
    }

    fn input(&mut self, size: Size) -> Image {
        Image { value: self.graph.input(Port::new("x", ElementType::F32)).unwrap(), size }
    }

    fn finish(mut self, outputs: &[Image]) -> Graph {
        for (index, output) in outputs.iter().enumerate() {
            self.graph.output(&format!("y{index}"), output.value).unwrap();
        }
        self.graph
    }

    /// Random weights, scaled so that a layer keeps the variance of its input.
    fn weights(&mut self, shape: &[usize]) -> Value {
        let fan_in: usize = shape[1..].iter().product();
        let tensor = self.random.noise(shape, (3.0 / fan_in as f32).sqrt());
        self.graph.constant(tensor)
    }

    fn integers(&mut self, values: &[usize]) -> Value {
        let elements = values.iter().map(|&value| value as i64).collect();
        self.graph.constant(Tensor::<i64>::from_vec(elements, &[values.len()]).unwrap())
    }

    /// Adds a node whose result has this size.
    fn apply(&mut self, op: impl Into<Op>, inputs: &[Value], size: Size) -> Image {
        Image { value: self.graph.apply(op, inputs).unwrap(), size }
    }

    /// A square convolution with a bias, padded so that only its stride shrinks the image.
    fn conv(&mut self, x: Image, channels: usize, kernel: usize, options: op::Conv) -> Image {
        let stride = options.strides.first().copied().unwrap_or(1);
        let dilation = options.dilations.first().copied().unwrap_or(1);
        let weights = self.weights(&[channels, x.size.channels / options.groups, kernel, kernel]);
        let bias = self.weights(&[channels]);
        let op = Op::Conv(options.padding(kernel / 2 * dilation));
        self.apply(op, &[x.value, weights, bias], Size { channels, ..x.size.strided(stride) })
    }

    fn conv_relu(&mut self, x: Image, channels: usize, kernel: usize) -> Image {
        let y = self.conv(x, channels, kernel, op::Conv::new());
        self.apply(Activation::Relu, &[y.value], y.size)
    }

    /// A transposed convolution that doubles the rows and the columns.
    fn upsampling_conv(&mut self, x: Image, channels: usize, kernel: usize) -> Image {
        let weights = self.weights(&[x.size.channels, channels, kernel, kernel]);
        let options = op::ConvTranspose::new()
            .strides([2, 2])
            .padding((kernel - 1) / 2)
            .output_padding([kernel % 2; 2]);
        let size = Size { channels, rows: 2 * x.size.rows, columns: 2 * x.size.columns };
        self.apply(Op::ConvTranspose(options), &[x.value, weights], size)
    }

    fn concat(&mut self, first: Image, second: Image) -> Image {
        let size = Size { channels: first.size.channels + second.size.channels, ..first.size };
        self.apply(Op::Concat { axis: 1 }, &[first.value, second.value], size)
    }

    /// Any local operation on `x`, which may also read one of the `earlier` images.
    fn random_layer(&mut self, x: Image, earlier: &[Image]) -> Image {
        let Size { channels, rows, columns } = x.size;
        let new_channels = self.random.pick(&[1, 3, 8, 16, 20, 36]);
        let partners: Vec<Image> =
            earlier.iter().copied().filter(|image| image.size.has_pixels_of(x.size)).collect();
        let partner = self.random.pick(&partners);
        let may_grow = rows * columns < 900;

        match self.random.below(17) {
            0 => self.conv_relu(x, new_channels, 3),
            1 => self.random_conv(x, new_channels),
            2 => self.random_depthwise_conv(x),
            3 if channels % 4 == 0 => self.conv(x, 12, 3, op::Conv::new().groups(4)),
            4 if may_grow => {
                let kernel = self.random.pick(&[2, 3, 4]);
                self.upsampling_conv(x, new_channels, kernel)
            }
            5 => self.random_pool(x),
            6 => self.random_resize(x),
            7 if rows.min(columns) > 4 => self.random_pad(x),
            8 if may_grow && channels % 4 == 0 => {
                let blocks = Blocks::new().channel_major(self.random.pick(&[false, true]));
                let size = Size { channels: channels / 4, rows: 2 * rows, columns: 2 * columns };
                self.apply(Op::DepthToSpace(blocks), &[x.value], size)
            }
            9 if channels < 20 && rows % 2 == 0 && columns % 2 == 0 => {
                let size = Size { channels: 4 * channels, rows: rows / 2, columns: columns / 2 };
                self.apply(Op::SpaceToDepth(Blocks::new()), &[x.value], size)
            }
            10 | 11 if channels < 40 => self.concat(x, partner),
            12 if channels > 1 => self.random_half_of_channels(x),
            13 => {
                let y = self.conv(x, partner.size.channels, 3, op::Conv::new());
                let op = self.random.pick(&[Op::Add, Op::Max]);
                self.apply(op, &[y.value, partner.value], y.size)
            }
            14 => self.random_gate(x),
            15 => {
                let slopes = self.weights(&[channels, 1, 1]);
                self.apply(Op::PRelu, &[x.value, slopes], x.size)
            }
            _ => self.apply(Activation::Silu, &[x.value], x.size),
        }
    }

    fn random_conv(&mut self, x: Image, channels: usize) -> Image {
        let kernel = self.random.pick(&[1, 3, 5]);
        let stride = self.random.pick(&[1, 2, 3]);
        let dilation = self.random.pick(&[1, 2]);
        let options = op::Conv::new().strides([stride; 2]).dilations([dilation; 2]);
        self.conv(x, channels, kernel, options)
    }

    fn random_depthwise_conv(&mut self, x: Image) -> Image {
        let kernel = self.random.pick(&[3, 5, 7]);
        let stride = self.random.pick(&[1, 2]);
        let options = op::Conv::new().groups(x.size.channels).strides([stride; 2]);
        self.conv(x, x.size.channels, kernel, options)
    }

    fn random_pool(&mut self, x: Image) -> Image {
        let window = self.random.pick(&[3, 5]);
        let stride = self.random.pick(&[1, 2]);
        let pool = op::Pool::new().size([window; 2]).strides([stride; 2]).padding(window / 2);
        let op = self.random.pick(&[Op::MaxPool(pool.clone()), Op::AveragePool(pool)]);
        self.apply(op, &[x.value], x.size.strided(stride))
    }

    fn random_resize(&mut self, x: Image) -> Image {
        let nearest = op::Resize::new().interpolation;
        let cubic = Interpolation::Cubic { coefficient: -0.75, exclude_outside: false };
        let interpolation = self.random.pick(&[nearest, Interpolation::Linear, cubic]);
        let rows = 1 + self.random.below(50);
        let columns = 1 + self.random.below(50);

        let op = Op::Resize(op::Resize::new().interpolation(interpolation).axes([2, 3]));
        let inputs = [Some(x.value), None, Some(self.integers(&[rows, columns]))];
        let value = self.graph.node("resize", op, &inputs).unwrap()[0];
        Image { value, size: Size { rows, columns, ..x.size } }
    }

    fn random_pad(&mut self, x: Image) -> Image {
        let modes = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
        let mode = self.random.pick(&modes);
        let top = self.random.below(5);
        let left = self.random.below(5);
        let bottom = self.random.below(5);
        let right = self.random.below(5);

        let pads = self.integers(&[0, 0, top, left, 0, 0, bottom, right]);
        let rows = top + x.size.rows + bottom;
        let columns = left + x.size.columns + right;
        self.apply(Op::Pad(mode), &[x.value, pads], Size { rows, columns, ..x.size })
    }

    fn random_half_of_channels(&mut self, x: Image) -> Image {
        let first = self.random.below(x.size.channels / 2);
        let channels = x.size.channels.div_ceil(2);
        let starts = self.integers(&[first]);
        let ends = self.integers(&[first + channels]);
        let axes = self.integers(&[1]);
        self.apply(Op::Slice, &[x.value, starts, ends, axes], Size { channels, ..x.size })
    }

    /// Multiplies `x` by a gate that is broadcast, over either the pixels or the channels.
    fn random_gate(&mut self, x: Image) -> Image {
        let logits = if self.random.below(2) == 0 {
            self.apply(Op::GlobalAveragePool, &[x.value], Size { rows: 1, columns: 1, ..x.size })
        } else {
            self.conv(x, 1, 3, op::Conv::new())
        };
        let gate = self.apply(Activation::Sigmoid, &[logits.value], logits.size);
        self.apply(Op::Mul, &[x.value, gate.value], x.size)
    }
}
