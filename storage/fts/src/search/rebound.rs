//! Window bounds made for one search, where the stored ones would prune badly or do not exist:
//! for some of the columns, for unequal weights, and for many tokens that score as one.
//!
//! A saturation is `x / (1 + x)`, where `x`, the *ratio*, is frequency over damping. The ratios of
//! a document's tokens and columns add up, so the sum of their highest in a window is a bound.

use std::sync::Arc;

use tantivy::postings::TermInfo;

use super::bounds::Widening;
use super::token::Token;
use crate::query::SearchedColumn;
use crate::segment::summary::BOUND_STEPS;
use crate::segment::{Subset, WINDOW_DOCS};
use crate::{Scorer, Segment};

const STEPS: f32 = BOUND_STEPS as f32;
/// In steps. It covers the rounding of `f32`, which is hundreds of times smaller.
const MARGIN: f32 = 0.05;
/// A column's postings are read for a bound if they are this few, or no more than the windows.
const FEW_POSTINGS: usize = 128;

/// The ratio that each stored bound stands for.
const RATIOS: [f32; 256] = {
    let (mut ratios, mut stored) = ([f32::INFINITY; 256], 0);
    while stored < 255 {
        ratios[stored] = stored as f32 / (STEPS - stored as f32);
        stored += 1;
    }
    ratios
};

/// How a search's ratios compare with those that a segment's summaries were made from.
pub(super) struct Growth<'s> {
    scorer: &'s Scorer<'s>,
    segment: &'s Segment,
    /// Unless every column is searched.
    subset: Option<Arc<Subset>>,
    /// The most that the table's average length, and the weights of lengths, add.
    of_lengths: f64,
    heaviest: f64,
    /// Every column is searched, and with one weight.
    pub is_even: bool,
}

impl<'s> Growth<'s> {
    pub fn new(scorer: &'s Scorer<'s>, segment: &'s Segment) -> Self {
        let query = scorer.query;
        let subset = (!query.searches_every_column).then(|| segment.subsets.get(&segment.lengths, query.column_bits()));
        let weights = || query.columns.iter().map(|column| column.weight);
        let (lightest, heaviest) = (weights().fold(f64::MAX, f64::min), weights().fold(0.0, f64::max));
        let own_average = subset.as_ref().map_or_else(|| segment.lengths.average(), |subset| subset.average_length);
        let of_lengths = (scorer.average_length / (lightest * own_average)).max(1.0);
        Self { scorer, segment, is_even: subset.is_none() && lightest == heaviest, subset, of_lengths, heaviest }
    }

    /// For stored bounds, by the most that any ratio grows.
    pub fn widening(&self) -> Widening {
        let of_subset = self.subset.as_ref().map_or(1.0, |subset| subset.highest_growth.into());
        Widening::new(self.heaviest * self.of_lengths * of_subset)
    }

    /// A bound for each window of these tokens together, on top of `ratios`.
    pub fn bounds<'t>(&self, mut ratios: Vec<f32>, tokens: impl IntoIterator<Item = &'t Token>) -> Vec<u8> {
        ratios.resize(self.segment.windows(), 0.0);
        tokens.into_iter().for_each(|token| self.add_token(token, &mut ratios));
        let bound = |ratio: f32| {
            // Adding 2^23 rounds to a whole number in the low bits, many times faster than a cast.
            let steps = (STEPS + 0.5 + MARGIN - STEPS / (1.0 + ratio)).min(STEPS) + 8_388_608.0;
            if ratio > 0.0 { steps.to_bits() as u8 } else { 0 }
        };
        ratios.iter().copied().map(bound).collect()
    }

    /// The stored bounds count at the weight of the columns with many postings. What another
    /// column weighs beyond that is read from its postings.
    fn add_token(&self, token: &Token, ratios: &mut [f32]) {
        let columns = || {
            let with_info = |column: &'s SearchedColumn| Some((column, token.infos[column.position].as_ref()?));
            self.scorer.query.columns.iter().filter_map(with_info)
        };
        let most = token.infos.iter().flatten().map(|info| info.doc_freq).max().unwrap_or(0);
        let few = FEW_POSTINGS.max(ratios.len());
        let large = columns().filter(|(_, info)| info.doc_freq == most || info.doc_freq as usize > few);
        let base = large.fold(0.0, |base, (column, _)| column.weight.max(base));
        if base > 0.0 {
            let growth = (base * self.of_lengths) as f32;
            let grown = |stored: u8| growth * RATIOS[usize::from(stored)];
            match &self.subset {
                None => token.summary.for_each_bound(|window, stored| ratios[window] += grown(stored)),
                Some(subset) => token
                    .summary
                    .for_each_bound(|window, stored| ratios[window] += grown(stored) * subset.growths[window]),
            }
        }
        let heavier = columns().filter(|(column, _)| column.weight > base);
        heavier.for_each(|(column, info)| self.add_postings(column.position, info, column.weight - base, ratios));
    }

    fn add_postings(&self, position: usize, info: &TermInfo, weight: f64, ratios: &mut [f32]) {
        let (mut last_window, mut before) = (usize::MAX, 0.0);
        self.segment.columns[position].list(info).for_each_block(true, |docs, counts| {
            for (&doc, &count) in docs.iter().zip(counts) {
                let window = (doc / WINDOW_DOCS) as usize;
                if std::mem::replace(&mut last_window, window) != window {
                    before = ratios[window];
                }
                let damping = self.scorer.damping(|position| self.segment.lengths.get(doc, position));
                ratios[window] = ratios[window].max(before + (weight * f64::from(count + 1) / damping) as f32);
            }
        });
    }
}
