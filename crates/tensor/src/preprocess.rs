//! From a photo to a model's input, and from boxes in that input back to the photo.

use bandwise_band::raw::{Channel, Photo, Placing};
use bandwise_band::{Interpolation, Resize, ResizeOptions};
use bandwise_plan::Plan;
use bandwise_view::{Layout, View, ViewMut};

use crate::error::{invalid, require};
use crate::{Arithmetic, AsView, Executor, PerAxis, Result, Tensor};

const NAME: &str = "preprocess";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fit {
    Stretch,
    Crop(usize),
    Letterbox(u8),
}

/// Turns a photo's bytes into a normalised tensor, in one pass and with no large copy.
///
/// The resize is antialiased, and agrees with Pillow's and torchvision's to a grey level. (From
/// version 13, Pillow swaps its two passes where the height shrinks far more than the width. Its
/// bicubic results then differ more, at hard edges.) A photo is
/// `[height, width, channels]` with any strides, so padded rows and parts of photos need no copy.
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
    interpolation: Interpolation,
    channels: Option<Vec<usize>>,
    /// The means and the deviations.
    statistics: [Vec<f32>; 2],
}

impl Preprocess {
    /// Stretches a photo to `[height, width]` bilinearly, and gives red, green and blue from 0 to 1.
    pub fn new(size: impl Into<PerAxis<2>>) -> Self {
        let (size, statistics) = (size.into().0, [vec![0.0], vec![1.0]]);
        Self {
            size,
            fit: Fit::Stretch,
            interpolation: Interpolation::Linear,
            channels: None,
            statistics,
        }
    }

    /// Resizes the shorter side to this and keeps the middle, as torchvision's `Resize` and then
    /// `CenterCrop` do. What the photo does not cover is black.
    pub fn center_crop(self, shorter_side: usize) -> Self {
        Self { fit: Fit::Crop(shorter_side), ..self }
    }

    /// Fits the whole photo in the middle, with borders of this grey. YOLO models expect 114.
    pub fn letterbox(self, grey: u8) -> Self {
        Self { fit: Fit::Letterbox(grey), ..self }
    }

    /// Resizes with Pillow's bicubic filter.
    pub fn bicubic(self) -> Self {
        Self { interpolation: Interpolation::Cubic(-0.5), ..self }
    }

    /// Says which of the photo's channels each of the result's is: `[2, 1, 0]` swaps red and blue.
    /// By default they are the first three, or the first three times if the photo is grey.
    pub fn channels(self, channels: impl Into<Vec<usize>>) -> Self {
        Self { channels: Some(channels.into()), ..self }
    }

    /// Gives `(byte / 255 - mean) / deviation`. Each list has one number, or one for each channel
    /// of the result.
    pub fn normalize(self, mean: impl Into<Vec<f32>>, deviation: impl Into<Vec<f32>>) -> Self {
        Self { statistics: [mean.into(), deviation.into()], ..self }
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
        self.placings(photo.as_view().shape())?;
        let layout = Layout::channels_last(&self.shape())?;
        Tensor::computed(photo.executor(), layout, |out| {
            self.run(photo.executor(), photo.as_view(), out)
        })
    }

    /// As [`apply`](Self::apply), into `[channels, height, width]` with any strides, such as one item
    /// of a batch.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply), or if `out` has another shape.
    pub fn apply_into(&self, photo: impl AsView<u8>, out: ViewMut<'_, f32>) -> Result<()> {
        let (given, wanted) = (out.shape(), &self.shape()[1..]);
        require!(given == wanted, NAME, "the output is {given:?}, but the result is {wanted:?}");
        self.run(photo.executor(), photo.as_view(), out.insert_axis(0)?).map(drop)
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
        let (boxes, [down, across]) = (boxes.as_view(), self.placings(photo.as_view().shape())?);
        require!(
            boxes.shape().last() == Some(&4),
            NAME,
            "boxes {:?} must be [.., 4]",
            boxes.shape()
        );
        let each =
            |number: fn(Placing) -> f32| Tensor::from([across, down, across, down].map(number));
        let moved = boxes.try_sub(each(|it| it.offset as f32))?;
        moved
            .try_mul(each(|it| it.photo as f32 / it.scaled as f32))?
            .clamp(0.0, each(|it| it.photo as f32))
    }

    fn shape(&self) -> [usize; 4] {
        [1, self.channels.as_ref().map_or(3, Vec::len), self.size[0], self.size[1]]
    }

    fn placings(&self, shape: &[usize]) -> Result<[Placing; 2]> {
        let &[height @ (1..), width @ (1..), (1..)] = shape else {
            return Err(invalid(
                NAME,
                format_args!(
                    "the photo {shape:?} must be [height, width, channels], and not empty"
                ),
            ));
        };
        let (photo, size) = ([height, width], self.size);
        let fits = size.iter().all(|side| (1..=Resize::MAX_SIDE).contains(side));
        require!(fits, NAME, "the sides of {size:?} must be from 1 to 2^30");
        Ok([0, 1].map(|axis| {
            let (side, output) = (photo[axis] as f64, size[axis]);
            let scaled = match self.fit {
                Fit::Stretch => output,
                Fit::Crop(shorter) => (shorter as f64 * side / height.min(width) as f64) as usize,
                Fit::Letterbox(_) => {
                    let scale =
                        f64::min(size[0] as f64 / height as f64, size[1] as f64 / width as f64);
                    ((side * scale).round_ties_even() as usize).max(1)
                }
            };
            let half = (output as f64 - scaled as f64) / 2.0;
            let offset = if half < 0.0 { half.round_ties_even() } else { half } as isize;
            Placing { photo: photo[axis], scaled, output, offset }
        }))
    }

    fn run(&self, executor: &Executor, photo: View<'_, u8>, out: ViewMut<'_, f32>) -> Result<Plan> {
        let (placings, count) = (self.placings(photo.shape())?, self.shape()[1]);
        let ([mean, deviation], depth) = (&self.statistics, photo.shape()[2]);
        let suits =
            |list: &[f32]| [1, count].contains(&list.len()) && list.iter().all(|it| it.is_finite());
        require!(
            suits(mean) && suits(deviation) && !deviation.contains(&0.0),
            NAME,
            "the mean {mean:?} and the deviation {deviation:?} do not suit {count} channels"
        );
        let channel = |at: usize| {
            let [mean, deviation] = [mean, deviation].map(|list| f64::from(list[at % list.len()]));
            let source =
                self.channels.as_ref().map_or(if depth < 3 { 0 } else { at }, |list| list[at]);
            Channel {
                source,
                scale: (1.0 / 255.0 / deviation) as f32,
                shift: (0.0 - mean / deviation) as f32,
            }
        };
        let border = if let Fit::Letterbox(grey) = self.fit { grey } else { 0 };
        let stage = Photo::new(
            placings,
            ResizeOptions::new(self.interpolation),
            depth,
            (0..count).map(channel).collect(),
            border,
        )?;
        let photo = photo.permute(&[2, 0, 1])?.insert_axis(0)?;
        executor.run(&stage, &mut [Some(photo.into())], &mut [out.into()])
    }
}
