//! What things cost on a machine.

use crate::operation::float;
use crate::{Error, Load};

type Field<'a, T> = (&'static str, &'a mut T);

/// Declares [`Prices`] from the name, the meaning and the default of each.
macro_rules! prices {
    (
        times { $($(#[$time_doc:meta])* $time:ident = $time_default:expr,)* }
        sizes { $($(#[$size_doc:meta])* $size:ident = $size_default:expr,)* }
    ) => {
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
            $($(#[$time_doc])* pub $time: f64,)*
            $($(#[$size_doc])* pub $size: usize,)*
        }

        impl Prices {
            /// The default prices, as a constant.
            pub const DEFAULT: Self = Self { $($time: $time_default,)* $($size: $size_default,)* };

            /// The times and the sizes, under the names that they have in a file.
            pub(crate) fn fields(&mut self) -> ([Field<'_, f64>; 15], [Field<'_, usize>; 3]) {
                let times = [$((stringify!($time), &mut self.$time)),*];
                (times, [$((stringify!($size), &mut self.$size)),*])
            }
        }
    };
}

prices! {
    times {
        /// One `f32` multiply-add inside a microkernel.
        multiply_add = 0.02,
        /// One simple vector operation on one element, such as an add or a comparison.
        operation = 0.04,
        /// A transcendental function of one element, such as `exp` or silu.
        activation = 0.4,
        /// Reading or writing a byte that is in the core's L2 cache.
        l2_byte = 0.015,
        /// Reading or writing a byte that is in the shared cache.
        l3_byte = 0.025,
        /// Reading or writing a byte of main memory.
        memory_byte = 0.06,
        /// Fetching a byte from another core's cache: a halo, or data that changes partition.
        transfer_byte = 0.08,
        /// Copying a byte of a band's core and halos into one window.
        assemble_byte = 0.03,
        /// Packing a byte of an operand for the microkernel.
        pack_byte = 0.04,
        /// Starting a run of consecutive memory.
        run = 15.0,
        /// Forking, starting and joining one leaf.
        leaf = 400.0,
        /// Waking a worker. Workers wake each other, so this is paid once for each doubling of
        /// them.
        wake = 10_000.0,
        /// Handing work to the pool from a thread outside it, and being woken at the end.
        enter = 40_000.0,
        /// Work below this stays on the calling thread, with no search for a partition.
        grain = 20_000.0,
        /// How late the last leaf is expected to finish, as a fraction of its own time. Cores are
        /// never quite level, which is why a few leaves for each worker can beat one.
        jitter = 0.04,
    }
    sizes {
        /// The size of a core's first-level data cache.
        l1_size = 32 << 10,
        /// The size of a core's second-level cache.
        l2_size = 1 << 20,
        /// The part of the shared cache that one operation can count on.
        l3_size = 16 << 20,
    }
}

impl Prices {
    /// Checks prices that came from outside the program.
    ///
    /// # Errors
    /// If a price is negative or not finite, or a cache has no size.
    pub fn check(&self) -> Result<(), Error> {
        let mut prices = self.clone();
        let (times, sizes) = prices.fields();
        let is_bad = |(_, time): &Field<'_, f64>| !time.is_finite() || **time < 0.0;
        if let Some((name, &mut value)) = times.into_iter().find(is_bad) {
            return Err(Error::Price { name, value });
        }
        match sizes.iter().find(|(_, size)| **size == 0) {
            Some((name, _)) => Err(Error::EmptyCache { name }),
            None => Ok(()),
        }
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
}

impl Default for Prices {
    fn default() -> Self {
        Self::DEFAULT
    }
}
