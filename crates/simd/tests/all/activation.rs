//! Activations over slices, against known values.

use bandwise_simd::{Activation, Isa};

use crate::bits;

const ARGUMENTS: [f32; 2] = [-1.5, 0.75];

/// Each activation, with its values at the two arguments.
const CASES: [(Activation, [f32; 2]); 14] = [
    (Activation::Relu, [0.0, 0.75]),
    (Activation::Relu6, [0.0, 0.75]),
    (Activation::Clamp { min: -1.0, max: 0.5 }, [-1.0, 0.5]),
    (Activation::LeakyRelu(0.1), [-0.15, 0.75]),
    (Activation::Sigmoid, [0.182426, 0.679179]),
    (Activation::Silu, [-0.273638, 0.509384]),
    (Activation::HardSigmoid { alpha: 0.2, beta: 0.5 }, [0.2, 0.65]),
    (Activation::HardSwish, [-0.375, 0.46875]),
    (Activation::Gelu, [-0.100211, 0.580029]),
    (Activation::GeluTanh, [-0.100428, 0.579961]),
    (Activation::Tanh, [-0.905148, 0.635149]),
    (Activation::Elu(2.0), [-1.55374, 0.75]),
    (Activation::Softplus, [0.201413, 1.136871]),
    (Activation::Mish, [-0.2981, 0.610018]),
];

#[test]
fn every_length_and_instruction_set_gives_the_same_right_values() {
    for (activation, want) in CASES {
        let mut pair = ARGUMENTS;
        activation.apply_in_place(Isa::PORTABLE, &mut pair);
        for (got, want) in pair.iter().zip(want) {
            assert!((got - want).abs() < 1e-6, "{activation:?}: {got} is not {want}");
        }

        for isa in Isa::available() {
            for len in 0..150 {
                let mut input: Vec<f32> = (0..len).map(|i| ARGUMENTS[i % 2]).collect();
                let want: Vec<f32> = (0..len).map(|i| pair[i % 2]).collect();
                let mut output = vec![f32::NAN; len];
                activation.apply(isa, &input, &mut output);
                activation.apply_in_place(isa, &mut input);
                assert_eq!(output, want, "{activation:?} on {isa}");
                assert_eq!(input, want, "{activation:?} in place on {isa}");
            }
        }
    }
}

#[test]
fn nan_stays_nan() {
    for (activation, _) in CASES {
        for isa in Isa::available() {
            let mut values = [f32::NAN, -f32::NAN, f32::from_bits(0x7fff_ffff)];
            activation.apply_in_place(isa, &mut values);
            assert_eq!(values.map(bits), [bits(f32::NAN); 3], "{activation:?} on {isa}");
        }
    }
}
