//! Finding a phrase in a segment, column by column, led by its rarest token there.

use super::Scope;
use super::token::Token;
use crate::Query;
use crate::query::{SearchedColumn, Term};
use crate::segment::{END, List, Positions, WINDOW_DOCS};

/// Up to this many positions are compared each with each.
const FEW_POSITIONS: usize = 32;

/// A bound for each window. A phrase occurs no more often than any of its tokens, except
/// that with slop several occurrences can share all but their first.
pub(super) fn bounds(of_tokens: impl Iterator<Item = impl AsRef<[u8]>>, slop: u32, windows: usize) -> Vec<u8> {
    let mut bounds = vec![u8::MAX; windows];
    for (place, stored) in of_tokens.enumerate() {
        let loose = slop > 0 && place > 0;
        let narrow =
            |(bound, &stored): (&mut u8, &u8)| *bound = if loose && stored != 0 { *bound } else { stored.min(*bound) };
        bounds.iter_mut().zip(stored.as_ref()).for_each(narrow);
    }
    bounds
}

/// Moves forward only.
pub(super) struct PhraseCursor<'s> {
    query: &'s Query,
    term: &'s Term,
    /// Those that have every token.
    columns: Vec<PhraseColumn<'s>>,
    /// For each token of the phrase, in the current document.
    positions: Vec<Vec<u32>>,
}

struct PhraseColumn<'s> {
    position: usize,
    weight: f64,
    /// With their places in the phrase, rarest first.
    tokens: Vec<(usize, List<'s>, Positions<'s>)>,
    /// The aligned document. No earlier one that was not looked at yet has the phrase.
    next: u32,
}

impl PhraseColumn<'_> {
    /// Goes to the first document from `doc` on that has the two rarest tokens.
    #[inline]
    fn align(&mut self, doc: u32) {
        if let [(_, rarest, _), (_, second, _), ..] = &mut self.tokens[..] {
            self.next = rarest.seek_shared(second, doc);
        }
    }

    /// The phrase occurs no more often than this in the aligned document, if it has no slop.
    #[inline]
    fn count_at_most(&mut self) -> u32 {
        self.tokens.iter_mut().take(2).map(|(_, list, _)| list.count()).min().unwrap_or(0)
    }

    /// The phrase's occurrences in the aligned document. Later tokens are read only while it may be there.
    #[inline]
    fn count(&mut self, doc: u32, term: &Term, found: &mut [Vec<u32>]) -> u32 {
        let (rarest, is_long) = (self.tokens[0].0, self.tokens.len() > 2);
        for (place, list, positions) in &mut self.tokens {
            if list.seek(doc) != doc {
                return 0;
            }
            positions.read(list, &mut found[*place]);
            let fits = |&at: &u32| found[*place].contains(&(at + *place as u32).wrapping_sub(rarest as u32));
            let is_short = found[*place].len() <= FEW_POSITIONS;
            if is_long && term.slop == 0 && is_short && !found[rarest].iter().any(fits) {
                return 0;
            }
        }
        let mut count = 0;
        term.for_each_occurrence(|nth| &found[nth], |_, _| count += 1);
        count
    }
}

impl<'s> PhraseCursor<'s> {
    pub fn new(scope: Scope<'s>, term: usize, tokens: &[&Token]) -> Self {
        let mut columns = Vec::new();
        for &SearchedColumn { position, weight, .. } in &scope.query.columns {
            let infos = tokens.iter().enumerate().map(|(place, token)| Some((place, token.infos[position].as_ref()?)));
            let Some(mut infos) = infos.collect::<Option<Vec<_>>>() else { continue };
            infos.sort_by_key(|(_, info)| info.doc_freq);
            let column = &scope.part.segment.columns[position];
            let tokens = infos.into_iter().map(|(place, info)| (place, column.list(info), column.positions(info)));
            columns.push(PhraseColumn { position, weight, tokens: tokens.collect(), next: 0 });
        }
        columns.iter_mut().for_each(|column| column.align(0));
        Self { query: scope.query, term: &scope.query.terms[term], columns, positions: vec![Vec::new(); tokens.len()] }
    }

    /// No window before this one, among those not yet asked for, has the phrase.
    #[inline]
    pub fn next_window(&self) -> usize {
        (self.next_doc() / WINDOW_DOCS) as usize
    }

    #[inline]
    fn next_doc(&self) -> u32 {
        self.columns.iter().fold(END, |next, column| column.next.min(next))
    }

    /// Calls `visit(place in the window, column position, occurrences)` for the documents of `among` that
    /// have the phrase. It passes over those of which `may_count(document, highest frequency)` says no,
    /// as positions are costly to read. It stops short once the query is cancelled.
    pub fn for_each_among(
        &mut self,
        window: usize,
        mut among: u64,
        may_count: impl Fn(u32, f64) -> bool,
        mut visit: impl FnMut(usize, usize, u32),
    ) {
        let start = window as u32 * WINDOW_DOCS;
        while among != 0 && self.query.go_on().is_ok() {
            let first = start + among.trailing_zeros();
            self.columns.iter_mut().filter(|column| column.next < first).for_each(|column| column.align(first));
            let (doc, Self { term, columns, positions, .. }) = (self.next_doc(), &mut *self);
            let place = doc - start;
            if place >= WINDOW_DOCS {
                return;
            }
            let highest = |column: &mut PhraseColumn| column.weight * f64::from(column.count_at_most());
            if among >> place & 1 == 1
                && (term.slop > 0 || may_count(doc, columns.iter_mut().filter(|at| at.next == doc).map(highest).sum()))
            {
                for column in columns.iter_mut().filter(|column| column.next == doc) {
                    match column.count(doc, term, positions) {
                        0 => {}
                        count => visit(place as usize, column.position, count),
                    }
                }
            }
            among &= !1 << place;
        }
    }
}
