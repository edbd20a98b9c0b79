//! From a photo to a model's input, and from boxes in that input back to the photo.
//!
//! | Module | Job |
//! |---|---|
//! | here | The options, and where they put the photo in the result |
//! | `filter` | The weights that resize one axis |
//! | `stage` | Runs the passes of [`bandwise_simd::resample`] down a band of rows |

mod filter;
mod stage;

use bandwise_band::Resize;
use bandwise_plan::Plan;
use bandwise_view::{Layout, View, ViewMut};

use self::filter::{Curve, Placement};
use self::stage::{Channel, PhotoStage};
use crate::error::{invalid, require};
use crate::{Arithmetic, AsView, Executor, PerAxis, Result, Tensor};

const NAME: &str = "preprocess";
/// The number of channels in a colour photo: red, green and blue.
const COLOR_CHANNELS: usize = 3;

/// How a photo is made to fit the result's size.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fit {
    Stretch,
    CenterCrop { shorter_side: usize },
    Letterbox { grey: u8 },
}

/// Turns a photo's bytes into a normalised tensor, in one pass and with no large copy.
///
/// The resize is antialiased. It works in Pillow's fixed point, across first, and so gives the very
/// bytes that Pillow does, and torchvision's to a grey level. (From version 13, Pillow may go down
/// first where the height shrinks by more than the width. Its results then differ by a grey level,
/// and the bicubic ones by more at hard edges.) A photo is `[height, width, channels]` with any
/// strides, so padded rows and parts of photos need no copy.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let bytes = vec![255; 480 * 640 * 3];
/// let photo = View::from_slice(&bytes, &[480, 640, 3])?;
/// let input = Preprocess::new(224).center_crop(256).imagenet().apply(&photo)?;
/// assert_eq!(input.shape(), [1, 3, 224, 224]);
///
/// let letterbox = Preprocess::new(320).letterbox(114);
/// assert_eq!(letterbox.apply(&photo)?[[0, 0, 160, 160]], 1.0);
/// let found = Tensor::from([[10.0, 50.0, 320.0, 320.0]]);
/// assert_eq!(letterbox.boxes_in_photo(&found, &photo)?.to_vec(), [20.0, 20.0, 640.0, 480.0]);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Preprocess {
    size: [usize; 2],
    fit: Fit,
    curve: Curve,
    /// The photo's channel behind each of the result's, if the user has chosen them.
    channels: Option<Vec<usize>>,
    /// One mean for all channels, or one for each.
    mean: Vec<f32>,
    /// One standard deviation for all channels, or one for each.
    deviation: Vec<f32>,
}

impl Preprocess {
    /// Stretches a photo to `[height, width]` bilinearly, and gives red, green and blue from 0 to
    /// 1.
    pub fn new(size: impl Into<PerAxis<2>>) -> Self {
        Self {
            size: size.into().0,
            fit: Fit::Stretch,
            curve: Curve::Triangle,
            channels: None,
            mean: vec![0.0],
            deviation: vec![1.0],
        }
    }

    /// Resizes the shorter side to `shorter_side` and keeps the middle, as torchvision's `Resize`
    /// and then `CenterCrop` do. What the photo does not cover is black.
    pub fn center_crop(self, shorter_side: usize) -> Self {
        Self { fit: Fit::CenterCrop { shorter_side }, ..self }
    }

    /// Fits the whole photo in the middle, with borders of this grey. YOLO models expect 114.
    pub fn letterbox(self, grey: u8) -> Self {
        Self { fit: Fit::Letterbox { grey }, ..self }
    }

    /// Resizes with Pillow's bicubic filter.
    pub fn bicubic(self) -> Self {
        Self { curve: Curve::CatmullRom, ..self }
    }

    /// Chooses the photo's channel for each channel of the result: `[2, 1, 0]` swaps red and blue.
    /// The default is `[0, 1, 2]`, or `[0, 0, 0]` if the photo is grey.
    pub fn channels(self, channels: impl Into<Vec<usize>>) -> Self {
        Self { channels: Some(channels.into()), ..self }
    }

    /// Gives `(byte / 255 - mean) / deviation`. Each list has one number, or one for each channel
    /// of the result.
    pub fn normalize(self, mean: impl Into<Vec<f32>>, deviation: impl Into<Vec<f32>>) -> Self {
        Self { mean: mean.into(), deviation: deviation.into(), ..self }
    }

    /// Normalises by ImageNet's means and deviations.
    pub fn imagenet(self) -> Self {
        self.normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    }

    /// The photo as `[1, channels, height, width]`, channels-last in memory.
    ///
    /// # Errors
    /// If the photo does not have three axes or the channels asked for, a side is 0 or above 2³⁰,
    /// the statistics do not suit the channels, or the memory cannot be had.
    pub fn apply(&self, photo: impl AsView<u8>) -> Result<Tensor> {
        // Refuse a bad photo or size before anything is allocated for it.
        self.placements(photo.as_view().shape())?;
        let layout = Layout::channels_last(&self.shape())?;
        Tensor::computed(photo.executor(), layout, |out| {
            self.run(photo.executor(), photo.as_view(), out)
        })
    }

    /// As [`apply`](Self::apply), into `[channels, height, width]` with any strides, such as one
    /// item of a batch.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply), or if `out` has another shape.
    pub fn apply_into(&self, photo: impl AsView<u8>, out: ViewMut<'_, f32>) -> Result<()> {
        let given = out.shape();
        let wanted = &self.shape()[1..];
        require!(given == wanted, NAME, "the output is {given:?}, but the result is {wanted:?}");
        self.run(photo.executor(), photo.as_view(), out.insert_axis(0)?)?;
        Ok(())
    }

    /// Takes boxes `[.., 4]`, each its left, top, right and bottom in pixels of the result, to
    /// pixels of the photo, and clips them to it.
    ///
    /// # Errors
    /// If the last axis is not 4 long, or as for [`apply`](Self::apply).
    pub fn boxes_in_photo(
        &self,
        boxes: impl AsView<f32>,
        photo: impl AsView<u8>,
    ) -> Result<Tensor> {
        let boxes = boxes.as_view();
        let [rows, columns] = self.placements(photo.as_view().shape())?;
        let shape = boxes.shape();
        require!(shape.last() == Some(&4), NAME, "boxes {shape:?} must be [.., 4]");

        let box_sides = [columns, rows, columns, rows];
        let offsets = box_sides.map(|axis| axis.offset as f32);
        let scales = box_sides.map(|axis| axis.photo_len as f32 / axis.resized_len as f32);
        let limits = box_sides.map(|axis| axis.photo_len as f32);

        let in_resized_photo = boxes.try_sub(Tensor::from(offsets))?;
        let in_photo = in_resized_photo.try_mul(Tensor::from(scales))?;
        in_photo.clamp(0.0, Tensor::from(limits))
    }

    /// The number of channels in the result.
    fn channel_count(&self) -> usize {
        self.channels.as_ref().map_or(COLOR_CHANNELS, Vec::len)
    }

    /// The shape of the result.
    fn shape(&self) -> [usize; 4] {
        let [height, width] = self.size;
        [1, self.channel_count(), height, width]
    }

    /// Where the rows and the columns of a photo of this shape lie in the result.
    fn placements(&self, shape: &[usize]) -> Result<[Placement; 2]> {
        let photo_size = match *shape {
            [height, width, _] if !shape.contains(&0) => [height, width],
            _ => {
                let reason =
                    format!("the photo {shape:?} must be [height, width, channels], and not empty");
                return Err(invalid(NAME, reason));
            }
        };
        let size = self.size;
        let fits = size.iter().all(|side| (1..=Resize::MAX_SIDE).contains(side));
        require!(fits, NAME, "the sides of {size:?} must be from 1 to 2^30");

        let resized_size = self.resized_size(photo_size);
        Ok(std::array::from_fn(|axis| Placement {
            photo_len: photo_size[axis],
            resized_len: resized_size[axis],
            output_len: size[axis],
            offset: centering_offset(resized_size[axis], size[axis]),
        }))
    }

    /// The height and width to which a photo is resized, before it is cropped or given a border.
    fn resized_size(&self, photo_size: [usize; 2]) -> [usize; 2] {
        let [height, width] = photo_size;
        match self.fit {
            Fit::Stretch => self.size,
            Fit::CenterCrop { shorter_side } => {
                let photo_shorter_side = height.min(width) as f64;
                photo_size
                    .map(|side| (shorter_side as f64 * side as f64 / photo_shorter_side) as usize)
            }
            Fit::Letterbox { .. } => {
                let [output_height, output_width] = self.size;
                let vertical_scale = output_height as f64 / height as f64;
                let horizontal_scale = output_width as f64 / width as f64;
                let scale = vertical_scale.min(horizontal_scale);
                photo_size.map(|side| ((side as f64 * scale).round_ties_even() as usize).max(1))
            }
        }
    }

    /// How each channel of the result comes from a photo that has `photo_channels`.
    fn output_channels(&self, photo_channels: usize) -> Result<Vec<Channel>> {
        let Self { mean, deviation, .. } = self;
        let count = self.channel_count();
        let suits = |list: &[f32]| {
            (list.len() == 1 || list.len() == count) && list.iter().all(|value| value.is_finite())
        };
        require!(
            suits(mean) && suits(deviation) && !deviation.contains(&0.0),
            NAME,
            "the mean {mean:?} and the deviation {deviation:?} do not suit {count} channels"
        );

        let mut channels = Vec::with_capacity(count);
        for channel in 0..count {
            let source = match &self.channels {
                Some(sources) => sources[channel],
                None if photo_channels < COLOR_CHANNELS => 0,
                None => channel,
            };
            // A list of one number serves every channel.
            let mean = f64::from(mean[channel % mean.len()]);
            let deviation = f64::from(deviation[channel % deviation.len()]);
            let scale = (1.0 / 255.0 / deviation) as f32;
            // Negating the quotient, rather than subtracting it from zero, would turn a mean of
            // zero into a shift of -0.
            let shift = (0.0 - mean / deviation) as f32;
            channels.push(Channel { source, scale, shift });
        }
        Ok(channels)
    }

    fn run(&self, executor: &Executor, photo: View<'_, u8>, out: ViewMut<'_, f32>) -> Result<Plan> {
        let placements = self.placements(photo.shape())?;
        let photo_channels = photo.shape()[2];
        let channels = self.output_channels(photo_channels)?;
        let border = match self.fit {
            Fit::Letterbox { grey } => grey,
            Fit::Stretch | Fit::CenterCrop { .. } => 0,
        };
        let stage = PhotoStage::new(placements, self.curve, photo_channels, channels, border)?;

        let channels_first = photo.permute(&[2, 0, 1])?;
        let batch_of_one = channels_first.insert_axis(0)?;
        executor.run(&stage, &mut [Some(batch_of_one.into())], &mut [out.into()])
    }
}

/// Where a resized photo starts if it is centred in the output. As in torchvision, half a pixel is
/// rounded to even for a crop, and down for a border.
fn centering_offset(resized_len: usize, output_len: usize) -> isize {
    let margin = (output_len as f64 - resized_len as f64) / 2.0;
    if margin < 0.0 { margin.round_ties_even() as isize } else { margin as isize }
}
