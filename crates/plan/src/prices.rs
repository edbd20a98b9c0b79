//! What things cost on a machine.

use bandwise_band::Load;

use crate::counts::float;
use crate::error::Error;

/// What one core pays for each kind of work, in nanoseconds, and its cache sizes, in bytes.
///
/// The defaults suit a current AVX-512 or AVX2 core. Prices steer the choice of schedule
/// and never change a result, so a wrong one costs only time.
///
/// ```
/// let mut prices = bandwise_plan::Prices::default();
/// prices.l2_size = 2 << 20;
/// prices.multiply_add = 1.0 / 25.0;
/// prices.check()?;
/// # Ok::<(), bandwise_plan::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prices {
    /// One `f32` multiply-add inside a microkernel.
    pub multiply_add: f64,
    /// One simple vector operation on one element, such as an add or a comparison.
    pub operation: f64,
    /// A transcendental function of one element, such as `exp` or silu.
    pub activation: f64,
    /// Reading or writing a byte that is in the core's L2 cache.
    pub l2_byte: f64,
    /// Reading or writing a byte that is in the shared cache.
    pub l3_byte: f64,
    /// Reading or writing a byte of main memory.
    pub memory_byte: f64,
    /// Fetching a byte from another core's cache: a halo, or data that changes partition.
    pub transfer_byte: f64,
    /// Copying a byte of a band's core and halos into one window.
    pub assemble_byte: f64,
    /// Packing a byte of an operand for the microkernel.
    pub pack_byte: f64,
    /// Starting a run of consecutive memory.
    pub run: f64,
    /// Forking, starting and joining one leaf.
    pub leaf: f64,
    /// Waking a worker. Workers wake each other, so this is paid once for each doubling of
    /// them.
    pub wake: f64,
    /// Handing work to the pool from a thread outside it, and being woken at the end.
    pub enter: f64,
    /// Work below this stays on the calling thread, with no search for a partition.
    pub grain: f64,
    /// How late the last leaf is expected to finish, as a fraction of its own time. Cores are
    /// never quite level, which is why a few leaves for each worker can beat one.
    pub jitter: f64,
    /// The size of a core's first-level data cache.
    pub l1_size: usize,
    /// The size of a core's second-level cache.
    pub l2_size: usize,
    /// The part of the shared cache that one operation can count on.
    pub l3_size: usize,
}

/// Every field of [`Prices`], each with the name that it has in a file and in errors.
pub(crate) struct NamedFields<'a> {
    pub(crate) times: [(&'static str, &'a mut f64); 15],
    pub(crate) sizes: [(&'static str, &'a mut usize); 3],
}

impl Prices {
    /// The default prices, as a constant.
    pub const DEFAULT: Self = Self {
        multiply_add: 0.02,
        operation: 0.04,
        activation: 0.4,
        l2_byte: 0.015,
        l3_byte: 0.025,
        memory_byte: 0.06,
        transfer_byte: 0.08,
        assemble_byte: 0.03,
        pack_byte: 0.04,
        run: 15.0,
        leaf: 400.0,
        wake: 10_000.0,
        enter: 40_000.0,
        grain: 20_000.0,
        jitter: 0.04,
        l1_size: 32 << 10,
        l2_size: 1 << 20,
        l3_size: 16 << 20,
    };

    /// Checks prices that came from outside the program.
    ///
    /// # Errors
    /// If a price is negative or not finite, or a cache has no size.
    pub fn check(&self) -> Result<(), Error> {
        let mut copy = self.clone();
        let fields = copy.named_fields();
        for (name, time) in fields.times {
            if !time.is_finite() || *time < 0.0 {
                return Err(Error::Price { name, value: *time });
            }
        }
        for (name, size) in fields.sizes {
            if *size == 0 {
                return Err(Error::EmptyCache { name });
            }
        }
        Ok(())
    }

    /// The price of reading or writing one byte of a working set of `footprint` bytes.
    #[inline]
    pub fn byte(&self, footprint: f64) -> f64 {
        if footprint <= float(self.l2_size) {
            self.l2_byte
        } else if footprint <= float(self.l3_size) {
            self.l3_byte
        } else {
            self.memory_byte
        }
    }

    /// The time that one core takes over `load`, within a working set of `footprint` bytes.
    #[inline]
    pub fn time(&self, load: &Load, footprint: f64) -> f64 {
        self.itemise(load, footprint).iter().map(|(_, time)| time).sum()
    }

    /// The time for each kind of work in `load`, under the name that an explanation prints.
    #[inline]
    pub(crate) fn itemise(&self, load: &Load, footprint: f64) -> [(&'static str, f64); 8] {
        [
            ("halo transfers", load.halo_bytes * self.transfer_byte),
            ("assembling", load.assembled_bytes * self.assemble_byte),
            ("packing", load.packed_bytes * self.pack_byte),
            ("multiply-adds", load.multiply_adds * self.multiply_add),
            ("arithmetic", load.operations * self.operation),
            ("activation", load.activations * self.activation),
            ("traffic", (load.bytes + load.weight_bytes) * self.byte(footprint)),
            ("starting runs", load.runs * self.run),
        ]
    }

    /// The fields by name. This one list serves for reading and for writing, so it borrows
    /// mutably. A caller that only reads calls it on a clone.
    pub(crate) fn named_fields(&mut self) -> NamedFields<'_> {
        // The pattern names every field, so that a new one cannot be forgotten here.
        let Self {
            multiply_add,
            operation,
            activation,
            l2_byte,
            l3_byte,
            memory_byte,
            transfer_byte,
            assemble_byte,
            pack_byte,
            run,
            leaf,
            wake,
            enter,
            grain,
            jitter,
            l1_size,
            l2_size,
            l3_size,
        } = self;
        NamedFields {
            times: [
                ("multiply_add", multiply_add),
                ("operation", operation),
                ("activation", activation),
                ("l2_byte", l2_byte),
                ("l3_byte", l3_byte),
                ("memory_byte", memory_byte),
                ("transfer_byte", transfer_byte),
                ("assemble_byte", assemble_byte),
                ("pack_byte", pack_byte),
                ("run", run),
                ("leaf", leaf),
                ("wake", wake),
                ("enter", enter),
                ("grain", grain),
                ("jitter", jitter),
            ],
            sizes: [("l1_size", l1_size), ("l2_size", l2_size), ("l3_size", l3_size)],
        }
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self::DEFAULT
    }
}
