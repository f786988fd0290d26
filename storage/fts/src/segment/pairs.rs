//! Window bounds for each two of a segment's commonest tokens that stand side by side. Nearly every
//! row has such tokens, so without these a phrase of them would have all their positions read.

use std::cmp::Reverse;

use super::summary::{bound_of, of_bounds, stored_saturation};
use super::{Columns, Lengths, TermInfos, WINDOW_DOCS};

const TOKENS: usize = 32;
/// A window's text is held at a byte for each token, so a segment with a longer row has no pairs.
const ROW_TOKENS_MAX: u32 = 256 << 10;
const TOKEN_BYTES_MAX: usize = 32;
/// A token is paired only if it is in one document of this many.
const DOCUMENTS_PER_POSTING_MAX: u32 = 16;

/// No token has this byte, which is not UTF-8.
pub(super) fn key(first: &[u8], second: &[u8]) -> Vec<u8> {
    [first, &[0xff], second].concat()
}

/// The tokens that may be paired, with their documents.
#[derive(Default)]
pub(super) struct Commonest(Vec<(u32, Box<[u8]>, TermInfos)>);

impl Commonest {
    pub fn offer(&mut self, token: &[u8], documents: u32, infos: &TermInfos, lengths: &Lengths) {
        if documents > lengths.documents() / DOCUMENTS_PER_POSTING_MAX && token.len() <= TOKEN_BYTES_MAX {
            self.0.push((documents, token.into(), infos.clone()));
        }
    }

    /// Each pair's key and summary. A small segment has fewer, so that they stay a small part of it.
    pub fn summaries(mut self, columns: &Columns, lengths: &Lengths) -> Vec<(Vec<u8>, Vec<u8>)> {
        if (0..lengths.documents()).any(|doc| lengths.total(doc) > ROW_TOKENS_MAX) {
            return Vec::new();
        }
        self.0.sort_by_key(|(documents, ..)| Reverse(*documents));
        self.0.truncate(TOKENS.min((lengths.documents() / 4).isqrt() as usize));
        let (bounds, windows) = (self.bounds(columns, lengths), lengths.documents().div_ceil(WINDOW_DOCS) as usize);
        let keys = self.0.iter().flat_map(|(_, first, _)| self.0.iter().map(move |(_, second, _)| key(first, second)));
        keys.zip(bounds).map(|(key, bounds)| (key, of_bounds(&bounds, windows))).collect()
    }

    /// By first token, and then by second.
    fn bounds(&self, columns: &Columns, lengths: &Lengths) -> Vec<Vec<(usize, u8)>> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let (width, count, average) = (columns.len(), self.0.len(), lengths.average());
        let mut lists = Vec::new();
        for (number, (.., infos)) in (1u8..).zip(&self.0) {
            let infos = infos.iter().enumerate().filter_map(|(position, info)| Some((position, info.as_ref()?)));
            lists.extend(infos.map(|(position, info)| {
                (number, position, columns[position].list(info), columns[position].positions(info))
            }));
        }
        let (mut bounds, mut occurrences) = (vec![Vec::<(usize, u8)>::new(); count * count], vec![0u32; count * count]);
        let (mut text, mut starts, mut seen) = (Vec::new(), Vec::new(), Vec::new());
        for window in 0..lengths.documents().div_ceil(WINDOW_DOCS) {
            // The window's text, with a byte for each token: its number from 1, or 0. A 0 ends each column too.
            let docs = window * WINDOW_DOCS..lengths.documents().min((window + 1) * WINDOW_DOCS);
            starts.clear();
            starts.push(0);
            for (doc, position) in docs.clone().flat_map(|doc| (0..width).map(move |position| (doc, position))) {
                starts.push(starts[starts.len() - 1] + lengths.get(doc, position) as usize + 1);
            }
            text.clear();
            text.resize(starts[starts.len() - 1], 0u8);
            for (number, position, list, positions) in &mut lists {
                while list.doc < docs.end {
                    let mut at = starts[(list.doc - docs.start) as usize * width + *position];
                    positions.for_each_gap(list, |gap| {
                        at += gap as usize;
                        text[at] = *number;
                    });
                    list.advance();
                }
            }
            for (doc, ends) in docs.zip(starts.windows(width + 1).step_by(width)) {
                for side_by_side in text[ends[0]..ends[width]].windows(2).filter(|two| (two[0] != 0) & (two[1] != 0)) {
                    let pair = usize::from(side_by_side[0] - 1) * count + usize::from(side_by_side[1] - 1);
                    seen.extend((occurrences[pair] == 0).then_some(pair));
                    occurrences[pair] += 1;
                }
                for pair in seen.drain(..) {
                    let found = [std::mem::take(&mut occurrences[pair])];
                    let bound = bound_of(stored_saturation(&found, lengths.total(doc), average));
                    match bounds[pair].last_mut().filter(|(last, _)| *last == window as usize) {
                        Some((_, highest)) => *highest = bound.max(*highest),
                        None => bounds[pair].push((window as usize, bound)),
                    }
                }
            }
        }
        bounds
    }
}
