//! Descriptors, refusals and extreme sizes.

use std::panic::catch_unwind;

use bandwise_conv::{Convolution, Filter, Geometry, Method, Patch, Target, VectorAxis};
use bandwise_simd::{Activation, Isa};
use bandwise_view::{Layout, View, ViewMut, Window};

fn ones(shape: &[usize]) -> View<'static, f32> {
    View::scalar(&1.0).stretch(shape).unwrap()
}

fn filter(shape: [usize; 4], geometry: Geometry) -> Filter {
    Filter::new(ones(&shape), geometry).unwrap()
}

#[test]
fn a_descriptor_takes_only_a_filter_of_its_shape_and_geometry() {
    let shape = [16, 16, 3, 3];
    let plain = Geometry::new();
    let original = filter(shape, plain);
    let layer = Convolution::new(&original, [16, 16], [[1, 1]; 2]).unwrap();
    let winograd = layer.descriptor();
    let direct = layer.winograd(false).descriptor();

    let twin = filter(shape, plain);
    assert_eq!(Convolution::from_descriptor(&winograd, &twin).method(), Method::Winograd);
    assert_eq!(Convolution::from_descriptor(&direct, &twin).method(), Method::Direct);
    for other in [
        filter([32, 16, 3, 3], plain),
        filter([16, 32, 3, 3], plain),
        filter([16, 16, 3, 1], plain),
        filter([16, 1, 3, 3], plain.groups(16)),
        filter(shape, plain.stride([1, 2])),
        filter(shape, plain.dilation([2, 1])),
        filter(shape, plain.transposed(true)),
    ] {
        assert!(catch_unwind(|| Convolution::from_descriptor(&winograd, &other).method()).is_err());
    }
}

#[test]
fn a_descriptor_tells_a_cost_model_what_runs() {
    let strided = filter([32, 16, 3, 3], Geometry::new().stride([2, 2]));
    let descriptor = Convolution::new(&strided, [64, 48], [[1, 0]; 2]).unwrap().descriptor();
    assert_eq!(descriptor.input_size(), [64, 48]);
    assert_eq!(descriptor.output_size(), [32, 24]);
    assert_eq!([descriptor.input_channels(), descriptor.output_channels()], [16, 32]);
    assert_eq!(descriptor.windows(), [Window::new(3).stride(2).padding(1, 0); 2]);
    assert_eq!(descriptor.tap_fraction(), 1.0);
    let work = descriptor.winograd().unwrap();
    assert_eq!((work.phases, work.products, work.batch_tiles), (4, 81, None));

    // Along each axis, the two outer taps lie in the padding for half of the outputs.
    let dilated = filter([32, 8, 3, 3], Geometry::new().dilation([4, 4]).groups(2));
    let descriptor = Convolution::new(&dilated, [8, 8], [[4, 4]; 2]).unwrap().descriptor();
    assert!((descriptor.tap_fraction() - 4.0 / 9.0).abs() < 1e-12);
    assert_eq!(descriptor.groups(), 2);
    assert_eq!(descriptor.vector_axis(), VectorAxis::Outputs);
    assert_eq!(descriptor.winograd(), None);
}

#[test]
fn errors_name_the_values() {
    let zeros = [0.0; 400];
    let view = |shape: &[usize]| View::from_slice(&zeros[..shape.iter().product()], shape).unwrap();
    let filter_error =
        |geometry| Filter::new(view(&[8, 3, 3, 3]), geometry).unwrap_err().to_string();
    assert!(filter_error(Geometry::new().groups(3)).contains("3 groups"));
    assert!(filter_error(Geometry::new().stride([0, 1])).contains("stride [0, 1]"));

    let filter = Filter::new(view(&[8, 3, 3, 3]), Geometry::new()).unwrap();
    assert!(Convolution::new(&filter, [2, 9], [[0; 2]; 2]).is_err());

    let layer =
        Convolution::new(&filter, [5, 5], [[0; 2]; 2]).unwrap().activation(Activation::Relu);
    let compute_error = |input_shape: &[usize], origin: [usize; 3], scratch_len: usize| {
        let input = Patch::new(view(input_shape));
        let mut out = [0.0; 72];
        let target = Target::new(ViewMut::from_slice(&mut out, &[8, 3, 3]).unwrap()).at(origin);
        let mut scratch = vec![0.0; scratch_len];
        layer.compute(Isa::best(), &[input], target, &mut scratch).unwrap_err().to_string()
    };
    assert_eq!(
        compute_error(&[4, 5, 5], [0; 3], 9999),
        "conv: the input has 4 channels, but the weights expect 3"
    );
    assert!(compute_error(&[3, 4, 5], [0; 3], 9999).contains("rows 0..5"));
    assert!(compute_error(&[3, 5, 5], [0, 1, 0], 9999).contains("not part of the output"));
    assert!(compute_error(&[3, 5, 5], [0; 3], 9).contains("scratch"));
}

#[test]
fn sizes_and_strides_that_reach_no_memory_may_be_vast() {
    let filter = filter([16, 16, 3, 3], Geometry::new());
    let layer = Convolution::new(&filter, [32, 32], [[1; 2]; 2]).unwrap();
    assert_eq!(layer.method(), Method::Winograd);
    let scratch_len = |side, patches| layer.channels_last_scratch_len([16, side, side], patches);
    assert_eq!(scratch_len(usize::MAX, usize::MAX), scratch_len(32, 16));

    let only_output = |[rows, columns]: [usize; 2], padding: [[usize; 2]; 2]| {
        let layer = Convolution::new(&filter, [rows, columns], padding).unwrap();
        let layout = Layout::new(&[16, rows, columns], &[1, isize::MAX, isize::MIN], 0).unwrap();
        let input = Patch::new(View::from_layout(&[1.0; 16], layout).unwrap());
        let mut out = [f32::NAN; 16];
        let target = Target::new(ViewMut::from_slice(&mut out, &[16, 1, 1]).unwrap());
        let mut scratch = vec![0.0; layer.scratch_len([16, 1, 1])];
        layer.compute(Isa::best(), &[input], target, &mut scratch).unwrap();
        out
    };
    assert_eq!(only_output([1, 1], [[1, 1], [1, 1]]), [16.0; 16], "an image of one pixel");
    assert_eq!(only_output([3, 0], [[0, 0], [1, 2]]), [0.0; 16], "an image of no columns");
}

#[test]
fn weights_whose_packed_length_would_overflow_are_refused() {
    let side = 1 << (usize::BITS / 2 - 2);
    let vast_kernel = Filter::new(ones(&[1, 1, side, side]), Geometry::new());
    assert!(vast_kernel.unwrap_err().to_string().contains("too large"));
    let vast_groups =
        Filter::for_runtime_weights(&[2, usize::MAX, 1, 1], Geometry::new().groups(2));
    assert!(vast_groups.unwrap_err().to_string().contains("too large"));
}

#[test]
fn runtime_weights_are_packed_and_read_only_in_whole_runs() {
    let shape = [4, 20, 3, 3];
    let geometry = Geometry::new().stride([2, 2]).transposed(true);
    let filter = Filter::for_runtime_weights(&shape, geometry).unwrap();
    let layer = Convolution::new(&filter, [1, 1], [[0; 2]; 2]).unwrap();
    let [runs, run_len] = layer.runtime_weights_shape();
    let scratch_len = layer.packing_scratch_len();

    let pack = |first_run: usize, len: usize, scratch_len: usize| {
        let mut scratch = vec![0.0; scratch_len];
        let packed =
            layer.pack(Isa::best(), ones(&shape), first_run, &mut vec![0.0; len], &mut scratch);
        packed.map_err(|error| error.to_string())
    };
    assert_eq!(pack(runs - 1, run_len, scratch_len), Ok(()));
    assert!(pack(runs, run_len, scratch_len).unwrap_err().contains("from run 2 on"));
    assert!(pack(0, run_len + 1, scratch_len).unwrap_err().contains("runs of 576"));
    assert!(pack(0, run_len, scratch_len - 1).unwrap_err().contains("scratch"));

    let compute_error = |layer: Convolution<'_>| {
        let input = Patch::new(ones(&[4, 1, 1]));
        let mut out = [0.0; 180];
        let target = Target::new(ViewMut::from_slice(&mut out, &[20, 3, 3]).unwrap());
        let mut scratch = vec![0.0; layer.scratch_len([20, 3, 3])];
        layer.compute(Isa::best(), &[input], target, &mut scratch).unwrap_err().to_string()
    };
    assert!(compute_error(layer).contains("0 run-time weights"));
    assert!(compute_error(layer.runtime_weights(&[1.0; 576])).contains("576 run-time weights"));
}
