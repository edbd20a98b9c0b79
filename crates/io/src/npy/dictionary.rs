//! Parses the Python dictionary in an `.npy` header, such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.

/// The values of the dictionary's three keys.
pub(super) struct Dictionary<'a> {
    /// The element type as NumPy spells it: a byte order, a kind and a size in bytes.
    pub(super) descr: &'a str,
    pub(super) fortran_order: bool,
    pub(super) shape: Vec<usize>,
}

impl<'a> Dictionary<'a> {
    /// Returns `None` unless the text is a dictionary with just those keys.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let mut descr = None;
        let mut fortran_order = None;
        let mut shape = None;

        let mut scanner = Scanner { rest: text };
        scanner.require("{")?;
        while !scanner.accept("}") {
            let key = scanner.string()?;
            scanner.require(":")?;
            match key {
                "descr" => descr = Some(scanner.string()?),
                "fortran_order" => fortran_order = Some(scanner.boolean()?),
                "shape" => shape = Some(scanner.tuple_of_sizes()?),
                _ => return None,
            }
            scanner.accept(",");
        }
        Some(Self { descr: descr?, fortran_order: fortran_order?, shape: shape? })
    }
}

/// Reads a Python literal from left to right. Its methods return `None` if the text does not fit.
struct Scanner<'a> {
    /// The text that has not been read yet.
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    /// Moves past any spaces and then `token`, which must come next.
    fn require(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }

    /// Moves past `token` if it comes next, and says whether it did.
    fn accept(&mut self, token: &str) -> bool {
        self.require(token).is_some()
    }

    /// Returns the text before the next `delimiter`, and moves past both.
    fn until(&mut self, delimiter: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(delimiter)?;
        self.rest = after;
        Some(before)
    }

    fn string(&mut self) -> Option<&'a str> {
        for quote in ["'", "\""] {
            if self.accept(quote) {
                return self.until(quote);
            }
        }
        None
    }

    fn boolean(&mut self) -> Option<bool> {
        if self.accept("True") {
            Some(true)
        } else if self.accept("False") {
            Some(false)
        } else {
            None
        }
    }

    fn tuple_of_sizes(&mut self) -> Option<Vec<usize>> {
        self.require("(")?;
        let mut sizes = Vec::new();
        for item in self.until(")")?.trim().split_terminator(',') {
            // Python 2 wrote an `L` after long integers.
            let digits = item.trim().trim_end_matches('L');
            sizes.push(digits.parse().ok()?);
        }
        Some(sizes)
    }
}
