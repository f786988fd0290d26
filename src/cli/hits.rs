//! A search's reply, as text.

use concord::api::{ColumnCounts, Explanation, Hit, SearchResponse, Snippet, TermScore, Value, ValueCount};
use concord::json;
use serde_json::Value as Json;

use super::output::{cells, column_names, list, plain, printable, raw_key_line, table, with_notes};

fn key_json(hit: &Hit) -> Json {
    hit.key.as_ref().map_or(Json::Null, json::from_key)
}

fn value_json(count: &ValueCount) -> Json {
    json::from_value(count.value.as_ref().unwrap_or(&Value::NULL))
}

/// With its matches in brackets.
fn snippet_text(snippet: &Snippet) -> String {
    let (start, mut text) = (snippet.span.unwrap_or_default().start, snippet.text.clone());
    for (at, bracket) in snippet.matches.iter().rev().flat_map(|span| [(span.end, ']'), (span.start, '[')]) {
        let at = at.saturating_sub(start) as usize;
        if text.is_char_boundary(at) {
            text.insert(at, bracket);
        }
    }
    format!("  {}: {}{}", snippet.column, if start > 0 { "…" } else { "" }, printable(&text))
}

fn explanation_text(Explanation { rows, average_length, length, terms }: &Explanation) -> impl Iterator<Item = String> {
    let term = |TermScore { term, rows, idf, frequency, score }: &TermScore| {
        format!("  {score:.4} for {}: {frequency} times, idf {idf:.4}, in {} rows", printable(term), list(rows))
    };
    terms.iter().map(term).chain([format!("  length {length}, and {average_length:.2} on average over {rows} rows")])
}

/// A table, with each hit's raw key, snippets and explanation below it.
pub fn hits_text(hits: &[Hit]) -> Option<String> {
    let first = hits.first()?;
    let names: Vec<String> =
        first.row.as_ref().map_or_else(|| vec!["key".to_owned()], |row| column_names(row).collect());
    let row = |hit: &Hit| {
        let values: Vec<String> =
            hit.row.as_ref().map_or_else(|| vec![plain(&key_json(hit))], |row| cells(row).collect());
        hit.score.map(|score| format!("{score:.4}")).into_iter().chain(values).collect()
    };
    let table = table(first.score.map(|_| "score".to_owned()).into_iter().chain(names), hits.iter().map(row));
    let notes = |hit: &Hit| -> Vec<String> {
        let (key, snippets) = (raw_key_line(hit.key.as_ref()), hit.snippets.iter().map(snippet_text));
        key.into_iter().chain(snippets).chain(hit.explanation.iter().flat_map(explanation_text)).collect()
    };
    Some(with_notes(&table, hits.iter().map(notes)))
}

pub fn response_text(response: &SearchResponse) -> String {
    let shown = response.hits.len();
    let of = response.total.map_or(String::new(), |total| format!(" of {total}"));
    let summary = format!(
        "{shown}{of} hit{} in {:.1} ms",
        if response.total.unwrap_or(shown as u64) == 1 { "" } else { "s" },
        response.took_us as f64 / 1000.0
    );
    let counts = |counts: &ColumnCounts| {
        let row = |count: &ValueCount| vec![count.rows.to_string(), plain(&value_json(count))];
        format!(
            "\n{}",
            table(["rows", &format!("{} ({} values)", counts.column, counts.distinct)], counts.values.iter().map(row))
        )
    };
    let more = response.next.as_ref().map_or(String::new(), |next| format!("; for more: --after {next}"));
    let parts =
        hits_text(&response.hits).into_iter().chain([summary + &more]).chain(response.counts.iter().map(counts));
    parts.collect::<Vec<_>>().join("\n")
}
