//! Printing results: JSON for scripts, or text for people. Users' text never reaches a terminal as control codes.

use std::io::{Write, stdout};

use anyhow::Result;
use comfy_table::{Table, presets};
use concord::api::{Key, Row};
use concord::json;
use serde_json::Value as Json;

/// A table's cells are cut to this many characters. `get` and `--json` show them whole.
const CELL_CHARS_MAX: usize = 80;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the JSON on one line, or else the text.
    pub fn print(self, json: impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
        Ok(writeln!(stdout().lock(), "{}", if self.json { serde_json::to_string(&json)? } else { text() })?)
    }

    /// Says that a command with no other result has worked.
    pub fn done(self, text: String) -> Result<()> {
        self.print(serde_json::json!({ "ok": true }), || printable(&text))
    }
}

/// The text with line breaks and tabs as spaces, and other control characters as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.push(' '),
            c if c.is_control() => shown.extend(c.escape_unicode()),
            c => shown.push(c),
        }
    }
    shown
}

/// A JSON value as people read it.
pub fn plain(value: &Json) -> String {
    match value {
        Json::String(text) => printable(text),
        Json::Null => "NULL".to_owned(),
        other => printable(&other.to_string()),
    }
}

pub fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(",")
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub fn table(header: impl IntoIterator<Item = impl ToString>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let cut = |cell: String| match cell.char_indices().nth(CELL_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &cell[..end]),
        None => cell,
    };
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header.into_iter().map(|name| name.to_string()));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(cut)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Puts each row's notes on lines below it.
pub fn with_notes(table: &str, mut notes: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows = table.split('\n').map(str::to_owned);
    let mut lines: Vec<String> = rows.next().into_iter().collect();
    for row in rows {
        lines.push(row);
        lines.extend(notes.next().unwrap_or_default());
    }
    lines.join("\n")
}

pub fn column_names(row: &Row) -> impl Iterator<Item = String> {
    row.fields.iter().map(|field| field.column.clone())
}

pub fn cells(row: &Row) -> impl Iterator<Item = String> {
    row.fields.iter().map(|field| plain(&field.value.as_ref().map_or(Json::Null, json::from_value)))
}

/// The key, if it is raw. A row's values do not show such a key.
pub fn raw_key(key: Option<&Key>) -> Option<Json> {
    key.filter(|key| !key.raw.is_empty()).map(json::from_key)
}

/// A line for below a table's row, where the key is not cut short.
pub fn raw_key_line(key: Option<&Key>) -> Option<String> {
    raw_key(key).map(|key| format!("  key: {key}"))
}

pub fn rows_text(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
