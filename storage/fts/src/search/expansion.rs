//! All the tokens of a segment that fit a prefix or are near a word, read as if they were one.
//! None is ever left out. The few most frequent are bounded by their summaries and read where
//! needed. The others are counted by document, so memory does not grow with their postings.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;

use concord_codec::KeyRange;
use tantivy::postings::TermInfo;

use super::docs_in;
use super::token::{Token, count_bits};
use crate::query::{Expander, SearchedColumn};
use crate::segment::{Columns, List, TokenCursor, WINDOW_DOCS, mark, set_bits};
use crate::{Part, Query, Scorer, SearchError};

/// Each leading token makes bounds looser, and a visit to a window slower.
const LEADING_MAX: usize = 6;
/// A leading token has at least one posting for this many windows.
const WINDOWS_PER_LEADING_POSTING: usize = 32;

/// For each searched column, where some tokens' postings are.
type Infos = Vec<Vec<TermInfo>>;

pub(super) struct Expansion {
    /// The most frequent tokens.
    pub leading: Vec<Token>,
    others: Infos,
    /// For each window, the documents that have one of the others.
    other_documents: Vec<u64>,
    /// For each window, the live documents that have any of the tokens.
    pub documents: Vec<u64>,
    pub postings: u64,
}

/// Calls `visit` for each token of a column that fits.
fn for_each_fitting(
    columns: &Columns,
    position: usize,
    expander: &Expander,
    mut visit: impl FnMut(&[u8], &TermInfo),
) -> io::Result<()> {
    let (dictionary, mut single) = (&columns[position].terms, Vec::new());
    match expander {
        Expander::Prefix { start, stem } => {
            let KeyRange { start, end } = KeyRange::of_prefix(start.to_vec());
            let mut tokens = dictionary.range().ge(start).lt(end).into_stream()?;
            while let Some((token, info)) = tokens.next() {
                visit(token, info);
            }
            single.extend(stem.clone());
        }
        Expander::Near(automaton) => {
            columns[position].tokens.for_each_near(automaton, |token| single.push(token.into()));
        }
    }
    single
        .iter()
        .try_for_each(|token| dictionary.get(token).map(|info| info.iter().for_each(|info| visit(token, info))))
}

/// Calls `visit(number among the searched columns, documents, occurrences less one)` for all postings.
fn for_each_block(
    infos: &Infos,
    part: &Part,
    query: &Query,
    counted: bool,
    mut visit: impl FnMut(usize, &[u32], &[u32]),
) -> Result<(), SearchError> {
    let mut list = List::new();
    for (number, (infos, column)) in infos.iter().zip(&query.columns).enumerate() {
        for info in infos {
            query.go_on()?;
            list.open(&part.segment.columns[column.position].postings, info);
            list.for_each_block(counted, |docs, counts| visit(number, docs, counts));
        }
    }
    Ok(())
}

impl Expansion {
    pub fn look_up(part: &Part, query: &Query, expander: &Expander) -> Result<Option<Self>, SearchError> {
        let (segment, mut frequent) = (&part.segment, Vec::<(u32, Box<[u8]>)>::new());
        let mut others: Infos = vec![Vec::new(); query.columns.len()];
        for (infos, column) in others.iter_mut().zip(&query.columns) {
            query.go_on()?;
            for_each_fitting(&segment.columns, column.position, expander, |token, info| {
                if info.doc_freq as usize > 1 + segment.windows() / WINDOWS_PER_LEADING_POSTING {
                    frequent.push((info.doc_freq, token.into()));
                }
                infos.push(info.clone());
            })?;
        }
        let postings = others.iter().flatten().map(|info| u64::from(info.doc_freq)).sum();
        if postings == 0 {
            return Ok(None);
        }

        frequent.sort_unstable_by_key(|(postings, _)| Reverse(*postings));
        frequent.truncate(LEADING_MAX);
        let tokens: BTreeSet<_> = frequent.into_iter().map(|(_, token)| token).collect();
        let leading = tokens.iter().filter_map(|token| Token::look_up(segment, token).transpose());
        let leading = leading.collect::<Result<Vec<_>, _>>()?;
        for (others, column) in others.iter_mut().zip(&query.columns) {
            others.retain(|other| leading.iter().all(|token| token.infos[column.position].as_ref() != Some(other)));
        }

        let mut other_documents = vec![0; segment.windows()];
        for_each_block(&others, part, query, false, |_, docs, _| mark(&mut other_documents, docs))?;
        let mut documents = other_documents.clone();
        leading.iter().for_each(|token| token.mark(segment, query, &mut documents));
        part.keep_live(&mut documents);
        Ok(Some(Self { leading, others, other_documents, documents, postings }))
    }

    pub fn live_documents(&self) -> u64 {
        count_bits(&self.documents)
    }

    /// Counts the occurrences of the tokens that do not lead, in the documents of the `possible` windows.
    pub fn count(&self, part: &Part, query: &Query, possible: &[u8]) -> Result<Occurrences, SearchError> {
        let mut places = vec![0; possible.len()];
        let (mut windows, mut total) = (vec![(0, 0, 0)], 0);
        // By words of 64 windows, as a branch for each window is too hard to predict.
        for (word, (masks, possible)) in self.other_documents.chunks(64).zip(possible.chunks(64)).enumerate() {
            let wanted = masks.iter().zip(possible).map(|(&mask, &possible)| u64::from((mask != 0) & (possible != 0)));
            for place in set_bits(wanted.rev().fold(0, |bits, bit| bits << 1 | bit)) {
                places[64 * word + place] = windows.len() as u32;
                windows.push((masks[place], total, (64 * word + place) as u32));
                total += masks[place].count_ones();
            }
        }
        let mut found = Occurrences { places, windows, width: query.columns.len(), counts: Vec::new() };
        found.counts = vec![0; total as usize * found.width];
        for_each_block(&self.others, part, query, true, |column, docs, counts| {
            for (&doc, &count) in docs.iter().zip(counts) {
                if let Some(at) = found.locate(doc) {
                    found.counts[at + column] += count + 1;
                }
            }
        })?;
        Ok(found)
    }

    pub fn cursor<'s>(&self, part: &'s Part, query: &'s Query, others: Option<&'s Occurrences>) -> ExpansionCursor<'s> {
        let leading = self.leading.iter().map(|token| token.cursor(&part.segment, query)).collect();
        let counts = vec![[0; WINDOW_DOCS as usize]; part.segment.columns.len()];
        ExpansionCursor { columns: &query.columns, leading, others, counts }
    }
}

/// Moves forward only.
pub(super) struct ExpansionCursor<'s> {
    columns: &'s [SearchedColumn],
    leading: Vec<TokenCursor<'s>>,
    others: Option<&'s Occurrences>,
    /// By column position and place in the window; all 0 between calls.
    counts: Vec<[u32; WINDOW_DOCS as usize]>,
}

impl ExpansionCursor<'_> {
    /// Calls `visit(place in the window, column position, occurrences)` for the documents of `among`.
    pub fn for_each_among(&mut self, window: usize, among: u64, mut visit: impl FnMut(usize, usize, u32)) {
        let (Self { columns, leading, others, counts }, mut found) = (self, 0u64);
        let mut add = |place: usize, position: usize, count: u32| {
            counts[position][place] += count;
            found |= 1 << place;
        };
        leading
            .iter_mut()
            .for_each(|cursor| cursor.for_each_in(window, |place, position, list| add(place, position, list.count())));
        for (place, counts) in others.iter().flat_map(|others| others.in_window(window)) {
            columns.iter().zip(counts).for_each(|(column, &count)| add(place, column.position, count));
        }
        for place in set_bits(found) {
            for position in columns.iter().map(|column| column.position) {
                let count = std::mem::take(&mut counts[position][place]);
                if among >> place & 1 == 1 {
                    visit(place, position, count);
                }
            }
        }
    }
}

/// How often some tokens occur in each searched column of some documents.
pub(super) struct Occurrences {
    /// For each window of the segment, its place in `windows`. The first there is empty.
    places: Vec<u32>,
    /// A window's documents, how many come before, and its number.
    windows: Vec<(u64, u32, u32)>,
    /// The number of searched columns.
    width: usize,
    /// For each document, one for each searched column.
    counts: Vec<u32>,
}

impl Occurrences {
    #[inline]
    fn locate(&self, doc: u32) -> Option<usize> {
        let (mask, before, _) = self.windows[self.places[(doc / WINDOW_DOCS) as usize] as usize];
        let bit = 1 << (doc % WINDOW_DOCS);
        (mask & bit != 0).then(|| (before + (mask & (bit - 1)).count_ones()) as usize * self.width)
    }

    /// Each document's place in the window, and its counts.
    fn in_window(&self, window: usize) -> impl Iterator<Item = (usize, &[u32])> {
        let (mask, before, _) = self.windows[self.places[window] as usize];
        set_bits(mask).zip(self.counts[before as usize * self.width..].chunks_exact(self.width))
    }

    /// For each window, the highest frequency over damping of its documents.
    pub fn ratios(&self, part: &Part, scorer: &Scorer) -> Vec<f32> {
        let (lengths, columns) = (&part.segment.lengths, &scorer.query.columns);
        let (mut ratios, mut counts) = (vec![0.0f32; self.places.len()], self.counts.chunks_exact(self.width));
        for &(mask, _, window) in &self.windows {
            for (doc, counts) in docs_in(window as usize, mask).zip(&mut counts) {
                let frequency: f64 =
                    columns.iter().zip(counts).map(|(column, &count)| column.weight * f64::from(count)).sum();
                let ratio = frequency / scorer.damping(|position| lengths.get(doc, position));
                ratios[window as usize] = ratios[window as usize].max(ratio as f32);
            }
        }
        ratios
    }
}
