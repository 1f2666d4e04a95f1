//! The summary of repeated measurements.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    /// With no values, every field is NaN, which meets no target.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let at = |index: usize| values.get(index).copied().unwrap_or(f64::NAN);
        let last = values.len().saturating_sub(1);
        Self { least: at(0), median: at(last / 2).midpoint(at(last.div_ceil(2))), most: at(last) }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { least, median, most }, digits) = (self, f.precision().unwrap_or(2));
        write!(f, "{median:.digits$} ({least:.digits$}–{most:.digits$})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_between_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]).to_string(), "2.00 (1.00–9.00)");
        assert_eq!(Spread::of([9.0, 1.0, 2.0, 3.0]).to_string(), "2.50 (1.00–9.00)");
    }
}
