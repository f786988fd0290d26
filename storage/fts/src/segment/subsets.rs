//! How much less a row's length holds back its score when only some of its columns are searched.
//! It is worked out from the lengths when a set of columns is first searched.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Lengths, WINDOW_DOCS, set_bits};
use crate::score::damping;

const SUBSETS_KEPT_MAX: usize = 16;

/// Some of a segment's columns.
pub(crate) struct Subset {
    /// Positions in the index, as bits.
    columns: u64,
    /// The mean of the documents' tokens in those columns; above 0.
    pub average_length: f64,
    /// For each window, the most that a document's damping over all columns is of that over these.
    pub growths: Vec<f32>,
    pub highest_growth: f32,
}

impl Subset {
    fn new(lengths: &Lengths, columns: u64) -> Self {
        let tokens: u64 = set_bits(columns).map(|position| lengths.totals[position]).sum();
        let (average_length, whole_average) =
            (tokens.max(1) as f64 / f64::from(lengths.documents()), lengths.average());
        let growth = |doc| {
            let length: u32 = set_bits(columns).map(|position| lengths.get(doc, position)).sum();
            damping(lengths.total(doc).into(), whole_average) / damping(length.into(), average_length)
        };
        let highest =
            |first: u32| (first..lengths.documents().min(first + WINDOW_DOCS)).map(growth).fold(0.0, f64::max);
        let firsts = (0..lengths.documents()).step_by(WINDOW_DOCS as usize);
        let growths: Vec<f32> = firsts.map(|first| (highest(first) as f32).next_up()).collect();
        Self { columns, average_length, highest_growth: growths.iter().copied().fold(0.0, f32::max), growths }
    }
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Subsets(Mutex<Vec<Arc<Subset>>>);

impl Subsets {
    pub fn get(&self, lengths: &Lengths, columns: u64) -> Arc<Subset> {
        if let Some(subset) = self.0.lock().iter().find(|subset| subset.columns == columns) {
            return subset.clone();
        }
        let subset = Arc::new(Subset::new(lengths, columns));
        let mut kept = self.0.lock();
        if kept.len() == SUBSETS_KEPT_MAX {
            kept.remove(0);
        }
        kept.push(subset.clone());
        subset
    }
}
