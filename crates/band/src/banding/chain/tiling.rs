//! The choices that turn a chain into a schedule.

/// How a chain is cut, and who computes the parts.
///
/// Each image is cut into tiles, which compute each other's halos again. A thread group takes a
/// tile from top to bottom. Its threads share the tile's rolling buffers, and split each band.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The number of tiles down an image, and across it.
    pub tiles: [usize; 2],
    /// The number of thread groups.
    pub groups: usize,
    /// The number of threads in each group.
    pub group_size: usize,
    /// For each node, the number of rows that it computes at once.
    pub bands: Vec<usize>,
    /// For each node, into how many parts a group cuts a band's channels, rows and columns. A band
    /// stays whole if that would give more parts than the group has threads.
    pub splits: Vec<[usize; 3]>,
}
