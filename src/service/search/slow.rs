//! The slow-query log: one event for each search that took too long, however it ended.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use concord_proto::v1::expression::Kind;
use concord_proto::v1::{Expression, FtsQueryInfo, MatchMode, Occur, SearchRequest, SearchResponse};

use crate::member::Member;
use crate::metrics::{CANCELLED, outcome_of};
use crate::{Error, Result};

/// The most characters of a query, a name or an error in the log.
const LOGGED_CHARS_MAX: usize = 256;

/// Times a search. It logs when it is dropped, as the slowest searches are those that callers give up on.
pub(super) struct Stopwatch<'s> {
    member: &'s Member,
    request: &'s SearchRequest,
    /// Stands in for the request's index and text, in a search by ids.
    given: Option<&'s FtsQueryInfo>,
    started: Instant,
    shards: AtomicUsize,
    hits: usize,
    outcome: &'static str,
    error: Option<Error>,
}

impl<'s> Stopwatch<'s> {
    pub fn start(member: &'s Member, request: &'s SearchRequest, given: Option<&'s FtsQueryInfo>) -> Self {
        let (started, shards) = (Instant::now(), AtomicUsize::new(0));
        Self { member, request, given, started, shards, hits: 0, outcome: CANCELLED, error: None }
    }

    /// Notes how many shards the latest attempt asks.
    pub fn note_shards(&self, shards: usize) {
        self.shards.store(shards, Ordering::Relaxed);
    }

    /// Gives the reply its time.
    pub fn stop(mut self, result: Result<SearchResponse>) -> Result<SearchResponse> {
        self.outcome = outcome_of(&result);
        let response = result.inspect_err(|error| self.error = Some(error.clone()))?;
        self.hits = response.hits.len();
        Ok(SearchResponse { took_us: self.started.elapsed().as_micros() as u64, ..response })
    }

    fn index_name(&self) -> String {
        let Some(info) = self.given else { return excerpt(&self.request.index) };
        let catalog = self.member.catalog();
        let index = catalog.table(&self.request.table).ok().and_then(|table| table.index_by_id(info.index_id()));
        index.map_or_else(|| info.index_id().to_string(), |index| excerpt(&index.name))
    }

    fn mode_and_query(&self) -> (&'static str, String) {
        let (mode, text, expression) = match self.given {
            None => (self.request.mode(), &self.request.text, self.request.expression.as_ref()),
            Some(FtsQueryInfo { match_expr: Some(wanted), .. }) => {
                (wanted.mode(), &wanted.text, wanted.expression.as_ref())
            }
            Some(info) => (MatchMode::Any, &info.query_text, None),
        };
        match expression {
            Some(expression) => ("expression", excerpt(Shown(expression))),
            None => (name_of(mode), excerpt(text)),
        }
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        let took = self.started.elapsed();
        if took < self.member.slow_query {
            return;
        }
        self.member.metrics.slow_queries.inc();
        let (table, index, (mode, query)) = (excerpt(&self.request.table), self.index_name(), self.mode_and_query());
        let error = self.error.as_ref().map(excerpt);
        tracing::warn!(
            target: "concord::slow_query",
            node = self.member.id(),
            table = table.as_str(),
            index = index.as_str(),
            mode,
            query = query.as_str(),
            filtered = self.request.filter.is_some(),
            took_us = took.as_micros() as u64,
            shards = self.shards.load(Ordering::Relaxed),
            hits = self.hits,
            outcome = self.outcome,
            error = error.as_deref(),
            "slow query"
        );
    }
}

fn name_of(mode: MatchMode) -> &'static str {
    match mode {
        MatchMode::Any => "any",
        MatchMode::All => "all",
        MatchMode::Phrase => "phrase",
        MatchMode::Prefix => "prefix",
        MatchMode::Boolean => "boolean",
    }
}

/// An expression on one line, such as `(+all(copper kettle) -phrase(for sale))`.
struct Shown<'e>(&'e Expression);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.kind {
            None => Ok(()),
            Some(Kind::EveryRow(_)) => f.write_str("*"),
            Some(Kind::Match(words)) => write!(f, "{}({})", name_of(words.mode()), words.text),
            Some(Kind::Group(group)) => {
                f.write_str("(")?;
                for (number, clause) in group.clauses.iter().enumerate() {
                    f.write_str(if number == 0 { "" } else { " " })?;
                    f.write_str(match clause.occur() {
                        Occur::Should => "",
                        Occur::Must => "+",
                        Occur::MustNot => "-",
                    })?;
                    clause.expression.iter().try_for_each(|inner| write!(f, "{}", Shown(inner)))?;
                }
                f.write_str(")")
            }
        }
    }
}

/// The start of a caller's text, with nothing in it that could end a line or steer a terminal. An
/// embedding program's subscriber may not escape anything, so that is not left to it.
fn excerpt(text: impl fmt::Display) -> String {
    let mut excerpt = Excerpt { text: String::new(), room: LOGGED_CHARS_MAX };
    if write!(excerpt, "{text}").is_err() {
        excerpt.text.push('…');
    }
    excerpt.text
}

/// Fails once it is full, which also ends the walk of an expression of any size or depth.
struct Excerpt {
    text: String,
    room: usize,
}

impl Write for Excerpt {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            self.room = self.room.checked_sub(1).ok_or(fmt::Error)?;
            if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
                self.text.extend(character.escape_default());
            } else {
                self.text.push(character);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use concord_proto::v1::{EveryRow, Group, Match};

    use super::*;

    #[test]
    fn an_excerpt_is_one_short_line() {
        assert_eq!(excerpt("a\r\nb\u{1b}[0m\u{85}\u{2028}é"), r"a\r\nb\u{1b}[0m\u{85}\u{2028}é");
        let longest = "é".repeat(LOGGED_CHARS_MAX);
        assert_eq!(excerpt(&longest), longest);
        assert_eq!(excerpt(format_args!("{longest}é")), format!("{longest}…"));
    }

    #[test]
    fn an_expression_is_shown_with_its_groups() {
        let inner = Group::new().should(Match::prefix("ket")).should(EveryRow {});
        let outer = Group::new().must(Match::all("copper pot")).must_not(inner);
        assert_eq!(excerpt(Shown(&outer.into())), "(+all(copper pot) -(prefix(ket) *))");
    }
}
