//! How often each token is drawn, against probabilities that are worked out by hand.

use bandwise_generate::Sampling;

const DRAWS: usize = 20_000;
const PROBABILITIES: [f32; 5] = [0.1, 0.4, 0.0, 0.2, 0.3];

fn draws(sampling: Sampling) -> Vec<u32> {
    let logits = PROBABILITIES.map(f32::ln);
    (0..DRAWS).map(|position| sampling.choose(&logits, position).unwrap()).collect()
}

#[test]
fn tokens_are_drawn_with_their_probabilities() {
    let plain = Sampling::with_temperature(1.0);
    let cases = [
        (Sampling::greedy(), [0.0, 1.0, 0.0, 0.0, 0.0]),
        (plain, [1.0, 4.0, 0.0, 2.0, 3.0]),
        (Sampling::with_temperature(0.5), [1.0, 16.0, 0.0, 4.0, 9.0]),
        (Sampling::with_temperature(1e-300), [0.0, 1.0, 0.0, 0.0, 0.0]),
        (plain.top_k(2), [0.0, 4.0, 0.0, 0.0, 3.0]),
        (plain.top_k(99), [1.0, 4.0, 0.0, 2.0, 3.0]),
        (plain.top_p(0.75), [0.0, 4.0, 0.0, 2.0, 3.0]),
        (plain.top_p(1e-9), [0.0, 1.0, 0.0, 0.0, 0.0]),
        // Top-p sees the probabilities that top-k leaves: 7 of 9 is over 0.75.
        (plain.top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 0.0, 3.0]),
    ];
    for (sampling, weights) in cases {
        let tokens = draws(sampling);
        let total: f64 = weights.iter().sum();
        for (token, weight) in (0..).zip(weights) {
            let share =
                tokens.iter().filter(|&&drawn| drawn == token).count() as f64 / DRAWS as f64;
            let tolerance = if weight == 0.0 { 0.0 } else { 0.015 };
            assert!(
                (share - weight / total).abs() <= tolerance,
                "{sampling:?}: {token} has {share}"
            );
        }
    }
}

#[test]
fn the_seed_decides_the_draws() {
    let sampling = Sampling::with_temperature(1.0);
    assert_eq!(draws(sampling.seed(1)), draws(sampling.seed(1)));
    assert_ne!(draws(sampling.seed(1)), draws(sampling.seed(2)));
}

#[test]
fn the_first_of_equal_logits_wins() {
    let logits = [1.0, 2.0, 2.0];
    assert_eq!(Sampling::greedy().choose(&logits, 0).unwrap(), 1);
    assert_eq!(Sampling::with_temperature(1.0).top_k(1).choose(&logits, 0).unwrap(), 1);
}

#[test]
fn bad_options_and_logits_are_refused() {
    let greedy = Sampling::greedy();
    let cases: [(Sampling, &[f32], &str); 8] = [
        (Sampling::with_temperature(-1.0), &[0.0], "the temperature is -1"),
        (Sampling::with_temperature(f64::NAN), &[0.0], "the temperature is NaN"),
        (greedy.top_k(0), &[0.0], "top-k is 0"),
        (greedy.top_p(0.0), &[0.0], "top-p is 0"),
        (greedy.top_p(1.5), &[0.0], "top-p is 1.5"),
        (greedy, &[1.0, f32::NAN], "the logit of token 1 is NaN"),
        (greedy, &[f32::NEG_INFINITY], "rule out every token"),
        (greedy, &[], "rule out every token"),
    ];
    for (sampling, logits, cause) in cases {
        let message = sampling.choose(logits, 0).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
