//! A stage that sums neighbouring rows, chains of it, and the same sums by plain loops.

use std::ops::Range;

use bandwise_band::chain::Tiling;
use bandwise_band::{Call, Chain, Error, Load, Schedule, Stage};
use bandwise_storage::ElementType::I32;

pub(crate) const HEIGHT: usize = 100;
pub(crate) const WIDTH: usize = 10;
pub(crate) const SHAPE: [usize; 4] = [1, 1, HEIGHT, WIDTH];

/// The axis of rows.
pub(crate) const ROWS: usize = 2;
/// The axis of columns.
pub(crate) const COLUMNS: usize = 3;

/// A function that is told of each region that a stage computes, after that stage's number.
pub(crate) type Watcher<'a> = dyn Fn(usize, &[Range<usize>]) -> Result<(), Error> + Sync + 'a;

pub(crate) const NO_WATCHER: &Watcher<'static> = &|_, _| Ok(());

/// The sum of each element of its inputs, and of those up to `reach` rows above and below.
pub(crate) struct RowSum<'a> {
    number: usize,
    inputs: usize,
    reach: usize,
    watcher: &'a Watcher<'a>,
}

impl<'a> RowSum<'a> {
    /// The stage that sums three rows of one input.
    pub(crate) fn of_three_rows(number: usize, watcher: &'a Watcher<'a>) -> Self {
        Self { number, inputs: 1, reach: 1, watcher }
    }
}

impl Stage for RowSum<'_> {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let reach = if axis == ROWS { self.reach } else { 0 };
        outputs.start.saturating_sub(reach)..outputs.end + reach
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(3.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        (self.watcher)(self.number, call.region())?;
        let mut output = call.output::<i32>()?;
        output.fill(0);
        for input in 0..self.inputs {
            let window = call.input::<i32>(input)?;
            let top = call.input_start(input, ROWS);
            for (row_in_band, row) in call.region()[ROWS].clone().enumerate() {
                for source_row in row.saturating_sub(self.reach)..HEIGHT.min(row + self.reach + 1) {
                    for column in 0..output.shape()[COLUMNS] {
                        output[[0, 0, row_in_band, column]] +=
                            window[[0, 0, source_row - top, column]];
                    }
                }
            }
        }
        Ok(())
    }
}

/// `depth` stages that each sum three rows, and then the sum of the first's and the last's results.
pub(crate) fn chain_with_skip<'a>(depth: usize, watcher: &'a Watcher<'a>) -> Chain<'a> {
    chain_of_width(WIDTH, depth, watcher)
}

/// A [`chain_with_skip`] over an image of any width.
pub(crate) fn chain_of_width<'a>(
    width: usize,
    depth: usize,
    watcher: &'a Watcher<'a>,
) -> Chain<'a> {
    let shape = [1, 1, HEIGHT, width];
    let mut chain = Chain::new();
    let mut images = vec![chain.input(I32, shape)];
    for number in 0..depth {
        let stage = RowSum::of_three_rows(number, watcher);
        images.push(chain.stage(stage, &[&images[number]], I32, shape).unwrap());
    }
    let stage = RowSum { number: depth, inputs: 2, reach: 0, watcher };
    let sum = chain.stage(stage, &[&images[1], &images[depth]], I32, shape).unwrap();
    chain.output(&sum).unwrap();
    chain
}

/// How many thread groups a schedule has, and how many threads are in each.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    count: usize,
    size: usize,
}

impl Groups {
    pub(crate) const ONE_THREAD: Self = Self::lone_threads(1);

    pub(crate) const fn lone_threads(count: usize) -> Self {
        Self { count, size: 1 }
    }

    pub(crate) const fn with_size(count: usize, size: usize) -> Self {
        Self { count, size }
    }
}

/// A tiling of `nodes` nodes, in which the threads of a group cut each band across.
pub(crate) fn tiling(nodes: usize, band_rows: usize, tiles: [usize; 2], groups: Groups) -> Tiling {
    Tiling {
        tiles,
        groups: groups.count,
        group_size: groups.size,
        bands: vec![band_rows; nodes],
        splits: vec![[1, 1, groups.size]; nodes],
    }
}

/// Schedules a whole chain with such a [`tiling`].
pub(crate) fn schedule<'a>(
    chain: &Chain<'a>,
    band_rows: usize,
    tiles: [usize; 2],
    groups: Groups,
) -> Schedule<'a> {
    let nodes = chain.nodes().len();
    Schedule::new(chain, 0..nodes, &tiling(nodes, band_rows, tiles, groups)).unwrap()
}

pub(crate) fn input_image() -> Vec<i32> {
    (0..(HEIGHT * WIDTH) as i32).map(|position| position * position % 97).collect()
}

/// What [`RowSum::of_three_rows`] gives.
pub(crate) fn plain_three_rows(image: &[i32]) -> Vec<i32> {
    let mut sums = image.to_vec();
    for position in WIDTH..image.len() {
        sums[position] += image[position - WIDTH];
        sums[position - WIDTH] += image[position];
    }
    sums
}

/// What [`chain_with_skip`] gives.
pub(crate) fn plain_with_skip(image: &[i32], depth: usize) -> Vec<i32> {
    let first = plain_three_rows(image);
    let mut last = first.clone();
    for _ in 1..depth {
        last = plain_three_rows(&last);
    }
    first.iter().zip(last).map(|(first, last)| first + last).collect()
}
