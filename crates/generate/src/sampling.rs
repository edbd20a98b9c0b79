//! Chooses a token from a decoder's logits.

use bandwise_ops::random::mix;

use crate::error::{Error, Result};

/// How a token is chosen from the logits. The default is greedy: it takes the likeliest.
///
/// With a temperature, a token is drawn at random. As in `transformers`, the logits are divided by
/// the temperature, then top-k applies, and then top-p. A draw follows from the seed, the token's
/// position and the logits alone, so it is the same on every machine.
///
/// ```
/// use bandwise_generate::Sampling;
///
/// let logits = [0.0, 3.0, 2.9, -5.0];
/// assert_eq!(Sampling::greedy().choose(&logits, 0)?, 1);
/// let drawn = Sampling::with_temperature(0.8).top_k(2).seed(7).choose(&logits, 0)?;
/// assert!(drawn == 1 || drawn == 2);
/// # Ok::<(), bandwise_generate::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f64,
    top_k: Option<usize>,
    top_p: f64,
    seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self::greedy()
    }
}

/// The weight of the likeliest [`Candidate`].
const LIKELIEST_WEIGHT: f64 = 1.0;

/// A token that may be drawn.
#[derive(Clone, Copy)]
struct Candidate {
    token: u32,
    /// The token's probability, divided by that of the likeliest.
    weight: f64,
}

impl Sampling {
    /// Takes the likeliest token, or the first of several that are equally likely.
    pub fn greedy() -> Self {
        Self::with_temperature(0.0)
    }

    /// Draws tokens at random. A temperature of 1 keeps the model's probabilities, a lower one
    /// favours the likely tokens, and 0 is greedy.
    pub fn with_temperature(temperature: f64) -> Self {
        Self { temperature, top_k: None, top_p: 1.0, seed: 0 }
    }

    /// Draws only from this many of the likeliest tokens.
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Draws only from the fewest likeliest tokens whose probabilities add up to `probability`.
    /// This is also called nucleus sampling.
    pub fn top_p(self, probability: f64) -> Self {
        Self { top_p: probability, ..self }
    }

    /// Sets the seed of the draws, which is 0 by default.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Checks the options, so that a mistake is found before a model runs.
    ///
    /// # Errors
    /// If the temperature is negative or not finite, top-k is 0, or top-p is not above 0 and at
    /// most 1.
    pub fn check(&self) -> Result<()> {
        let Self { temperature, top_k, top_p, .. } = *self;
        let problem = if !(temperature.is_finite() && temperature >= 0.0) {
            format!("the temperature is {temperature}, but must be finite, and 0 or more")
        } else if top_k == Some(0) {
            "top-k is 0, but must be 1 or more".to_owned()
        } else if !(top_p > 0.0 && top_p <= 1.0) {
            format!("top-p is {top_p}, but must be above 0 and at most 1")
        } else {
            return Ok(());
        };
        Err(Error::Sampling(problem))
    }

    /// Chooses the token at a position of a sequence. A logit of minus infinity rules its token out.
    ///
    /// # Errors
    /// As [`check`](Self::check), if a logit is NaN or plus infinity, or if all tokens are ruled out.
    pub fn choose(&self, logits: &[f32], position: usize) -> Result<u32> {
        self.check()?;
        let best = likeliest(logits)?;
        if self.temperature == 0.0 {
            return Ok(best as u32);
        }

        let mut candidates = self.candidates(logits, logits[best]);
        if let Some(count) = self.top_k
            && count < candidates.len()
        {
            candidates.select_nth_unstable_by(count, likelier_first);
            candidates.truncate(count);
            // The selection leaves an order that may differ between versions of Rust.
            candidates.sort_unstable_by(likelier_first);
        }
        if self.top_p < 1.0 {
            keep_nucleus(&mut candidates, self.top_p);
        }

        let target = fraction(mix(self.seed, position as u64)) * total_weight(&candidates);
        Ok(candidates[position_reaching(&candidates, target)].token)
    }

    /// The tokens that have any chance, in order.
    fn candidates(&self, logits: &[f32], best_logit: f32) -> Vec<Candidate> {
        let mut candidates = Vec::with_capacity(logits.len());
        for (token, &logit) in (0..).zip(logits) {
            let weight = libm::exp((f64::from(logit) - f64::from(best_logit)) / self.temperature);
            if weight > 0.0 {
                candidates.push(Candidate { token, weight });
            }
        }
        candidates
    }
}

/// The position of the first largest logit.
fn likeliest(logits: &[f32]) -> Result<usize> {
    let mut best = None;
    let mut best_logit = f32::NEG_INFINITY;
    for (token, &logit) in logits.iter().enumerate() {
        // This is false for NaN, which is thus refused below.
        if logit <= best_logit {
            continue;
        }
        if !logit.is_finite() {
            return Err(Error::Sampling(format!("the logit of token {token} is {logit}")));
        }
        best = Some(token);
        best_logit = logit;
    }
    best.ok_or_else(|| Error::Sampling("the logits rule out every token".to_owned()))
}

/// Keeps the fewest likeliest candidates whose share of the weight is at least `share`.
fn keep_nucleus(candidates: &mut Vec<Candidate>, share: f64) {
    let total = total_weight(candidates);
    let weight_to_cut = (1.0 - share) * total;
    // The candidates under this weight add up to less than `weight_to_cut`, so they can go before
    // the sort. The likeliest must stay, however the sum was rounded.
    let min_weight = (weight_to_cut / candidates.len() as f64).min(LIKELIEST_WEIGHT);
    candidates.retain(|candidate| candidate.weight >= min_weight);
    candidates.sort_unstable_by(likelier_first);
    candidates.truncate(position_reaching(candidates, share * total) + 1);
}

/// The position of the candidate at which the sum of the weights reaches `target`. If rounding
/// keeps the sum under that, it is the last.
fn position_reaching(candidates: &[Candidate], target: f64) -> usize {
    let mut sum = 0.0;
    for (position, candidate) in candidates.iter().enumerate() {
        sum += candidate.weight;
        if sum >= target {
            return position;
        }
    }
    candidates.len() - 1
}

fn total_weight(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| candidate.weight).sum()
}

fn likelier_first(left: &Candidate, right: &Candidate) -> std::cmp::Ordering {
    right.weight.total_cmp(&left.weight).then(left.token.cmp(&right.token))
}

/// Turns 64 random bits into a number from 0 up to 1.
fn fraction(bits: u64) -> f64 {
    let kept_bits = f64::MANTISSA_DIGITS;
    (bits >> (u64::BITS - kept_bits)) as f64 / (1u64 << kept_bits) as f64
}
