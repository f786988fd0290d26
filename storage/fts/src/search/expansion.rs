//! All the tokens of a segment that fit a prefix or are near a word, read as if they were one.
//! None is ever left out. Their documents are kept as bits, so memory does not grow with their postings.

use std::io;

use concord_codec::KeyRange;
use levenshtein_automata::{DFA, Distance, SINK_STATE};
use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;
use tantivy::termdict::TermDictionary;

use super::docs_in;
use crate::query::Expander;
use crate::segment::summary::BOUND_STEPS;
use crate::segment::{WINDOW_DOCS, set_bits};
use crate::{Part, Query, Scorer, SearchError};

pub(super) struct Expansion {
    /// For each searched column.
    infos: Vec<Vec<TermInfo>>,
    /// For each window, the live documents that have one of the tokens.
    pub documents: Vec<u64>,
}

struct Near<'a>(&'a DFA);

impl tantivy_fst::Automaton for Near<'_> {
    type State = u32;

    fn start(&self) -> u32 {
        self.0.initial_state()
    }

    fn is_match(&self, state: &u32) -> bool {
        matches!(self.0.distance(*state), Distance::Exact(_))
    }

    fn can_match(&self, state: &u32) -> bool {
        *state != SINK_STATE
    }

    fn accept(&self, state: &u32, byte: u8) -> u32 {
        self.0.transition(*state, byte)
    }
}

fn fitting(dictionary: &TermDictionary, expander: &Expander) -> io::Result<Vec<TermInfo>> {
    let mut infos = Vec::new();
    match expander {
        Expander::Prefix { start, stem } => {
            let KeyRange { start, end } = KeyRange::of_prefix(start.to_vec());
            let mut tokens = dictionary.range().ge(start).lt(end).into_stream()?;
            infos.extend(std::iter::from_fn(|| tokens.next().map(|(_, info)| info.clone())));
            infos.extend(stem.as_ref().map(|stem| dictionary.get(stem)).transpose()?.flatten());
        }
        Expander::Near(automaton) => {
            let mut tokens = dictionary.search(Near(automaton)).into_stream()?;
            infos.extend(std::iter::from_fn(|| tokens.next().map(|(_, info)| info.clone())));
        }
    }
    Ok(infos)
}

impl Expansion {
    pub fn look_up(part: &Part, query: &Query, expander: &Expander) -> Result<Option<Self>, SearchError> {
        query.go_on()?;
        let infos = query.columns.iter().map(|column| fitting(part.segment.columns[column.position].terms(), expander));
        let mut expansion = Self { infos: infos.collect::<Result<_, _>>()?, documents: Vec::new() };
        if expansion.infos.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        let mut documents = vec![0; part.segment.windows()];
        expansion.for_each_block(part, query, IndexRecordOption::Basic, |_, docs, _| {
            docs.iter().for_each(|doc| documents[(doc / WINDOW_DOCS) as usize] |= 1 << (doc % WINDOW_DOCS));
        })?;
        documents
            .iter_mut()
            .enumerate()
            .filter(|(_, mask)| **mask != 0)
            .for_each(|(window, mask)| *mask &= !part.dead_in(window));
        expansion.documents = documents;
        Ok(Some(expansion))
    }

    pub fn postings(&self) -> u64 {
        self.infos.iter().flatten().map(|info| u64::from(info.doc_freq)).sum()
    }

    pub fn live_documents(&self) -> u64 {
        self.documents.iter().map(|mask| u64::from(mask.count_ones())).sum()
    }

    /// Calls `visit(number among the searched columns, documents, occurrences)` for all postings.
    fn for_each_block(
        &self,
        part: &Part,
        query: &Query,
        record: IndexRecordOption,
        mut visit: impl FnMut(usize, &[u32], &[u32]),
    ) -> Result<(), SearchError> {
        for (number, (infos, column)) in self.infos.iter().zip(&query.columns).enumerate() {
            let (column, Some(first)) = (&part.segment.columns[column.position], infos.first()) else { continue };
            let mut block = column.read_block_postings_from_terminfo(first, record)?;
            for info in infos {
                query.go_on()?;
                column.reset_block_postings_from_terminfo(info, &mut block)?;
                while !block.docs().is_empty() {
                    visit(number, block.docs(), block.freqs());
                    block.advance();
                }
            }
        }
        Ok(())
    }

    /// Counts the occurrences in the documents of the `possible` windows.
    pub fn count(&self, part: &Part, query: &Query, possible: &[u8]) -> Result<Occurrences, SearchError> {
        let mut total = 0;
        let keep = |(&mask, &possible): (&u64, &u8)| {
            let (mask, before) = (if possible == 0 { 0 } else { mask }, total);
            total += mask.count_ones();
            (mask, before)
        };
        let windows = self.documents.iter().zip(possible).map(keep).collect();
        let positions: Vec<usize> = query.columns.iter().map(|column| column.position).collect();
        let mut found = Occurrences { windows, counts: vec![0; total as usize * positions.len()], positions };
        self.for_each_block(part, query, IndexRecordOption::WithFreqs, |column, docs, counts| {
            for (&doc, &count) in docs.iter().zip(counts) {
                if let Some(at) = found.locate(doc) {
                    found.counts[at + column] += count;
                }
            }
        })?;
        Ok(found)
    }
}

/// How often an expansion occurs in each searched column of some documents.
pub(super) struct Occurrences {
    /// The documents of each window, and how many come before.
    windows: Vec<(u64, u32)>,
    positions: Vec<usize>,
    /// For each document, one for each of `positions`.
    counts: Vec<u32>,
}

impl Occurrences {
    #[inline]
    fn locate(&self, doc: u32) -> Option<usize> {
        let ((mask, before), bit) = (self.windows[(doc / WINDOW_DOCS) as usize], 1 << (doc % WINDOW_DOCS));
        (mask & bit != 0).then(|| (before + (mask & (bit - 1)).count_ones()) as usize * self.positions.len())
    }

    /// Calls `visit(place in the window, column position, occurrences)` for the documents of `among`.
    pub fn for_each_among(&self, window: usize, among: u64, mut visit: impl FnMut(usize, usize, u32)) {
        for place in set_bits(self.windows[window].0 & among) {
            let counts = &self.counts[self.locate(window as u32 * WINDOW_DOCS + place as u32).unwrap_or(0)..];
            self.positions.iter().zip(counts).for_each(|(&position, &count)| visit(place, position, count));
        }
    }

    /// A bound for each window, like a stored one but by this search's own weights and statistics.
    pub fn bounds(&self, part: &Part, scorer: &Scorer) -> Vec<u8> {
        let (lengths, columns) = (&part.segment.lengths, &scorer.query.columns);
        let mut counts = self.counts.chunks_exact(columns.len());
        let bound = |(window, &(mask, _)): (usize, &(u64, u32))| {
            let saturation = |(doc, counts): (u32, &[u32])| {
                let frequency: f64 =
                    columns.iter().zip(counts).map(|(column, &count)| column.weight * f64::from(count)).sum();
                frequency / (frequency + scorer.damping(|position| lengths.get(doc, position)))
            };
            let highest = docs_in(window, mask).zip(&mut counts).map(saturation).reduce(f64::max);
            highest.map_or(0, |highest| ((highest * BOUND_STEPS) as u8).saturating_add(1))
        };
        self.windows.iter().enumerate().map(bound).collect()
    }
}
