//! The weights of a convolution of volumes, as filters for images.

use std::collections::BTreeMap;

use bandwise_band::Error;
use bandwise_conv::{Filter, Geometry};
use bandwise_simd::Isa;
use bandwise_storage::Buffer;
use bandwise_view::{View, ViewMut};

use super::{MAX_AMOUNT, refused};

/// The axis of the weights that runs over the taps along the depth.
const DEPTH_TAPS: usize = 2;

/// How a filter moves over a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VolumeGeometry {
    /// How the filter moves over each plane. The number of groups, and whether the convolution is
    /// transposed, apply to the whole volume.
    pub planar: Geometry,
    /// The step between windows along the depth.
    pub stride: usize,
    /// The step between the taps of a window along the depth.
    pub dilation: usize,
}

/// Some taps along the depth, packed as one 2-D filter. Its input is the planes under those taps,
/// joined along their channels.
#[derive(Debug)]
pub(super) struct TapSet {
    /// Which output planes the taps reach, if the convolution is transposed: those whose position,
    /// counted from the start of the padding, leaves this remainder when divided by the stride.
    pub(super) phase: usize,
    pub(super) taps: Vec<usize>,
    pub(super) filter: Filter,
}

/// The weights of a convolution of volumes, packed once for any size.
#[derive(Debug)]
pub struct VolumeFilter {
    geometry: VolumeGeometry,
    shape: [usize; 5],
    /// The tap sets, of which there is at least one. An output plane is the sum of the
    /// convolutions by the sets that reach it, added in this order.
    pub(super) tap_sets: Vec<TapSet>,
}

impl VolumeFilter {
    /// Packs weights of `[outputs, inputs / groups, depth, rows, columns]`, or of
    /// `[inputs, outputs / groups, depth, rows, columns]` if the convolution is transposed. Large
    /// weights are [halved if that is exact](Filter::halved_if_exact).
    ///
    /// # Errors
    /// If the weights are empty or do not fit the geometry, the depth's kernel, stride or dilation
    /// is 0 or above 2²⁴, or the memory cannot be had.
    pub fn new(weights: View<'_, f32>, geometry: VolumeGeometry) -> Result<Self, Error> {
        let shape = match <[usize; 5]>::try_from(weights.shape()) {
            Ok(shape) if !weights.is_empty() => shape,
            _ => {
                let shape = weights.shape();
                return Err(refused(format_args!(
                    "weights {shape:?} must have 5 axes, none empty"
                )));
            }
        };
        let amounts = [shape[DEPTH_TAPS], geometry.stride, geometry.dilation];
        if !amounts.iter().all(|amount| (1..=MAX_AMOUNT).contains(amount)) {
            let reason = format_args!("a kernel, stride or dilation must be 1 to {MAX_AMOUNT}");
            return Err(refused(reason));
        }

        let mut tap_sets = Vec::new();
        for (phase, taps) in taps_by_phase(shape[DEPTH_TAPS], geometry) {
            // Joined planes would not keep each group's channels together, so a grouped convolution
            // goes tap by tap.
            let taps_per_filter = if geometry.planar.groups > 1 { 1 } else { taps.len() };
            for taps in taps.chunks(taps_per_filter) {
                let filter = joined_filter(&weights, taps, geometry.planar)?;
                tap_sets.push(TapSet { phase, taps: taps.to_vec(), filter });
            }
        }
        Ok(Self { geometry, shape, tap_sets })
    }

    /// The geometry that the weights were packed for.
    pub fn geometry(&self) -> VolumeGeometry {
        self.geometry
    }

    /// The shape of the weights.
    pub fn shape(&self) -> [usize; 5] {
        self.shape
    }

    /// The bytes that the weights take, without the padding that packing adds.
    pub fn bytes(&self) -> usize {
        let weights_per_tap = self.shape.iter().product::<usize>() / self.shape[DEPTH_TAPS];
        let set_bytes = |set: &TapSet| set.taps.len() * weights_per_tap * set.filter.weight_size();
        self.tap_sets.iter().map(set_bytes).sum()
    }

    /// The number of channels of the input.
    pub fn input_channels(&self) -> usize {
        let tap_set = &self.tap_sets[0];
        tap_set.filter.input_channels() / tap_set.taps.len()
    }

    /// The number of channels of the output.
    pub fn output_channels(&self) -> usize {
        self.tap_sets[0].filter.output_channels()
    }
}

/// Sorts the taps along the depth by their [phase](TapSet::phase).
fn taps_by_phase(tap_count: usize, geometry: VolumeGeometry) -> BTreeMap<usize, Vec<usize>> {
    let VolumeGeometry { planar, stride, dilation } = geometry;
    let mut phases = BTreeMap::<usize, Vec<usize>>::new();
    for tap in 0..tap_count {
        let phase = if planar.transposed { tap * dilation % stride } else { 0 };
        phases.entry(phase).or_default().push(tap);
    }
    phases
}

/// Packs some taps of a volume's weights as one filter for images, whose input channels are those
/// of the first tap, then those of the second, and so on.
fn joined_filter(
    weights: &View<'_, f32>,
    taps: &[usize],
    geometry: Geometry,
) -> Result<Filter, Error> {
    let input_axis = if geometry.transposed { 0 } else { 1 };
    let inputs_per_tap = weights.shape()[input_axis];
    let mut shape = weights.shape().to_vec();
    shape.remove(DEPTH_TAPS);
    shape[input_axis] *= taps.len();

    let mut buffer = Buffer::for_overwrite(shape.iter().product())?;
    let mut joined = ViewMut::from_slice(&mut buffer, &shape)?;
    for (index, &tap) in taps.iter().enumerate() {
        let inputs = index * inputs_per_tap..(index + 1) * inputs_per_tap;
        let source = weights.clone().select(DEPTH_TAPS, tap)?;
        bandwise_ops::copy(Isa::best(), source, joined.reborrow().narrow(input_axis, inputs)?)?;
    }
    Filter::halved_if_exact(joined.view(), geometry).map_err(refused)
}
