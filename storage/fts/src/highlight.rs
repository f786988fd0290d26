//! The best part of a column's text for showing why a row matched.

use std::ops::Range;

use concord_proto::v1::{Snippet, Span};

use crate::RowMatcher;

/// A stretch of matching text, and the terms in it as bits.
struct Mark {
    span: Range<usize>,
    terms: u64,
}

impl RowMatcher<'_> {
    /// A snippet of at most `length` characters, or the whole `text` for 0. `text` must be that
    /// column's in the row last read. `None` if it has no match.
    pub fn snippet(&self, col_id: i64, text: &str, length: usize) -> Option<Snippet> {
        let marks = self.marks(col_id, text)?;
        let shown = if length == 0 { 0..text.len() } else { widen(text, densest(text, &marks, length), length) };
        let clipped = marks.iter().map(|mark| mark.span.start.max(shown.start)..mark.span.end.min(shown.end));
        let matches: Vec<_> = clipped.filter(|span| !span.is_empty()).collect();

        let (mut html, mut done) = (if shown.start > 0 { "…" } else { "" }.to_owned(), shown.start);
        let escaped = |span: Range<usize>| html_escape::encode_quoted_attribute(&text[span]);
        for span in &matches {
            html.extend([&*escaped(done..span.start), "<mark>", &*escaped(span.clone()), "</mark>"]);
            done = span.end;
        }
        html.extend([&*escaped(done..shown.end), if shown.end < text.len() { "…" } else { "" }]);
        let span = |range: &Range<usize>| Span { start: range.start as u32, end: range.end as u32 };
        let (matches, text) = (matches.iter().map(span).collect(), text[shown.clone()].to_owned());
        Some(Snippet { column: String::new(), span: Some(span(&shown)), matches, text, html })
    }

    /// In order, and apart from each other.
    fn marks(&self, col_id: i64, text: &str) -> Option<Vec<Mark>> {
        let position = self.query.columns.iter().find(|column| column.col_id == col_id)?.position;
        let (mut terms, mut found) = (self.query.scoring.clone(), Vec::new());
        terms.sort_unstable();
        terms.dedup();
        terms
            .iter()
            .for_each(|&term| self.for_each_occurrence(term, position, |first, last| found.push((first, last, term))));
        found.sort_unstable();
        found.first()?;

        let (mut sources, mut marks) = (Vec::new(), Vec::<Mark>::new());
        self.query.parser.analyze(text, |token| sources.push(token.source));
        for (first, last, term) in found {
            let (span, terms) = (sources.get(first as usize)?.start..sources.get(last as usize)?.end, 1 << (term % 64));
            match marks.last_mut().filter(|mark| span.start <= mark.span.end) {
                Some(mark) => (mark.span.end, mark.terms) = (mark.span.end.max(span.end), mark.terms | terms),
                None => marks.push(Mark { span, terms }),
            }
        }
        Some(marks)
    }
}

/// The byte after `count` characters from `start`, or the end.
fn ahead(text: &str, start: usize, count: usize) -> usize {
    text[start..].char_indices().nth(count).map_or(text.len(), |(at, _)| start + at)
}

/// The first stretch of marks that fits in `length` and has the most different terms.
fn densest(text: &str, marks: &[Mark], length: usize) -> Range<usize> {
    let all = marks.iter().fold(0, |terms, mark| terms | mark.terms);
    let (mut best, mut best_terms) = (0..0, 0u64);
    for (number, first) in marks.iter().enumerate() {
        let limit = ahead(text, first.span.start, length);
        let inside = marks[number + 1..].iter().take_while(|mark| mark.span.end <= limit);
        let start = (first.span.end.min(limit), first.terms);
        let (end, terms) = inside.fold(start, |(_, terms), mark| (mark.span.end, terms | mark.terms));
        if terms.count_ones() > best_terms.count_ones() {
            (best, best_terms) = (first.span.start..end, terms);
        }
        if best_terms == all {
            break;
        }
    }
    best
}

/// Adds context on both sides, up to `length` in all, and cuts it between words where there are spaces.
fn widen(text: &str, core: Range<usize>, length: usize) -> Range<usize> {
    let spare = length.saturating_sub(text[core.clone()].chars().count());
    let after = text[core.end..].chars().take(spare).count();
    let before = text[..core.start].char_indices().rev().take(spare - after.min(spare - spare / 2));
    let start = before.last().map_or(core.start, |(at, _)| at);
    let end = ahead(text, start, length);

    let is_border = |at: usize| at == text.len() || text[..at].chars().next_back().is_none_or(char::is_whitespace);
    let lead = text[start..core.start].split_once(char::is_whitespace).filter(|_| !is_border(start));
    let ends_word = is_border(end) || text[end..].starts_with(char::is_whitespace);
    let tail = text[core.end..end].rsplit_once(char::is_whitespace).filter(|_| !ends_word);
    lead.map_or(start, |(_, kept)| core.start - kept.len())..tail.map_or(end, |(kept, _)| core.end + kept.len())
}
