//! Writing a table out, in a form that `load` reads back to the same rows.

use std::io::{self, Write};

use concord_codec::json;
use concord_proto::v1::value::Kind;
use concord_proto::v1::{Row, ScanRequest, Value};
use serde_json::Value as Json;
use tokio::task::spawn_blocking;

use crate::{Client, Error, Format, Result};

const PAGE_ROWS: u32 = 5000;

/// Whether a spreadsheet would run the text as a formula, or it looks like one that was guarded. In
/// CSV and TSV such text gets a `'` in front, which a load takes off again.
pub(crate) fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

struct RowWriter<W> {
    output: W,
    format: Format,
    columns: Vec<String>,
    rows: u64,
}

impl<W: Write> RowWriter<W> {
    fn delimiter(&self) -> Option<&'static str> {
        match self.format {
            Format::Csv => Some(","),
            Format::Tsv => Some("\t"),
            Format::Json | Format::Jsonl => None,
        }
    }

    fn begin(&mut self) -> io::Result<()> {
        match self.delimiter() {
            Some(delimiter) => writeln!(self.output, "{}", self.columns.join(delimiter)),
            None if self.format == Format::Json => write!(self.output, "["),
            None => Ok(()),
        }
    }

    fn write(&mut self, row: &Row) -> io::Result<()> {
        self.rows += 1;
        let line = match self.delimiter() {
            Some(delimiter) => {
                let fields: Vec<_> =
                    self.columns.iter().map(|name| field(row.get(name).unwrap_or(&Value::NULL))).collect();
                fields.join(delimiter) + "\n"
            }
            None if self.format == Format::Json => {
                format!("{}\n{}", if self.rows > 1 { "," } else { "" }, json::from_row(row))
            }
            None => format!("{}\n", json::from_row(row)),
        };
        self.output.write_all(line.as_bytes())
    }

    fn end(&mut self) -> io::Result<()> {
        if self.format == Format::Json {
            writeln!(self.output, "\n]")?;
        }
        self.output.flush()
    }
}

/// Text always has quotes, so that an empty one is not NULL.
fn field(value: &Value) -> String {
    match &value.kind {
        None => String::new(),
        Some(Kind::Text(text)) => {
            format!("\"{}{}\"", if needs_guard(text) { "'" } else { "" }, text.replace('"', "\"\""))
        }
        Some(_) => match json::from_value(value) {
            Json::String(time) => time,
            other => other.to_string(),
        },
    }
}

impl Client {
    /// Writes the rows of a scan in key order, and returns `output` with their number. Each page is a
    /// read of its own: a row that is written meanwhile comes at most once, as it was before or after.
    pub async fn export<W: Write + Send + 'static>(
        &self,
        mut request: ScanRequest,
        format: Format,
        output: W,
        mut progress: impl FnMut(u64),
    ) -> Result<(W, u64)> {
        let unwritable = |error| Error::invalid(format!("cannot write the rows: {error}"));
        let columns = self.table(&request.table).await?.columns.into_iter().map(|column| column.name).collect();
        request.limit.get_or_insert(PAGE_ROWS);
        let (mut writer, mut page) =
            (RowWriter { output, format, columns, rows: 0 }, self.scan(request.clone()).await?);
        writer.begin().map_err(unwritable)?;
        loop {
            let is_last = page.next.is_none();
            // A page is written while the next is read.
            let written = spawn_blocking(move || {
                page.rows.iter().filter_map(|stored| stored.row.as_ref()).try_for_each(|row| writer.write(row))?;
                if is_last { writer.end().map(|()| writer) } else { Ok(writer) }
            });
            let next = match page.next {
                Some(start) => Some(self.scan(ScanRequest { start: Some(start), ..request.clone() }).await),
                None => None,
            };
            writer = written.await?.map_err(unwritable)?;
            progress(writer.rows);
            let Some(next) = next else { return Ok((writer.output, writer.rows)) };
            page = next?;
        }
    }
}
