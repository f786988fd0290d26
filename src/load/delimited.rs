//! Reading CSV and TSV. Whether a field had quotes is kept, as that tells NULL from empty text.

use std::io::{BufRead, BufReader};

use concord_proto::v1::{Field, Row, Value};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::header::Header;
use super::text::{Text, not_utf8, unreadable};
use super::{RECORD_BYTES_MAX, ReadOptions, too_long};
use crate::export::needs_guard;
use crate::{Error, Result};

const FIELDS_MAX: usize = 16_384;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quoting: bool,
    /// Spaces follow each delimiter.
    pub padded: bool,
    /// What lines are counted by.
    pub line_end: u8,
}

#[derive(Clone, PartialEq)]
pub(super) struct Cell {
    pub text: String,
    pub quoted: bool,
}

impl Cell {
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }
}

pub(super) struct RecordReader<R> {
    input: R,
    dialect: Dialect,
    parser: Reader,
    /// The current field, as it is written and as it is meant.
    raw: Vec<u8>,
    unquoted: Vec<u8>,
    /// Where the last record began.
    pub line: u64,
    next_line: u64,
}

impl<R: BufRead> RecordReader<R> {
    pub fn new(input: R, dialect: Dialect) -> Self {
        let parser = ReaderBuilder::new().delimiter(dialect.delimiter).quoting(dialect.quoting).build();
        Self { input, dialect, parser, raw: Vec::new(), unquoted: Vec::new(), line: 1, next_line: 1 }
    }

    /// `None` at the end. Empty lines are passed over.
    pub fn next(&mut self) -> Result<Option<Vec<Cell>>> {
        self.skip(|byte| byte == b'\r' || byte == b'\n')?;
        self.line = self.next_line;
        let (mut cells, mut room) = (Vec::new(), RECORD_BYTES_MAX);
        while let Some((length, ends_record)) = self.read_field(room)? {
            room = room.saturating_sub(self.raw.len());
            cells.push(self.cell(length)?);
            if ends_record {
                return Ok(Some(cells));
            } else if cells.len() > FIELDS_MAX {
                return Err(Error::invalid(format!("the row has over {FIELDS_MAX} fields")));
            } else if self.dialect.padded {
                self.skip(|byte| byte == b' ')?;
            }
        }
        Ok(None)
    }

    /// Passes over the lines before this one, whatever they hold.
    pub fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.next_line < line && self.input.skip_until(self.dialect.line_end).map_err(unreadable)? > 0 {
            self.next_line += 1;
        }
        Ok(())
    }

    fn skip(&mut self, skips: impl Fn(u8) -> bool) -> Result<()> {
        while let Some(&byte) = self.input.fill_buf().map_err(unreadable)?.first().filter(|&&byte| skips(byte)) {
            self.next_line += u64::from(byte == self.dialect.line_end);
            self.input.consume(1);
        }
        Ok(())
    }

    /// The field's length in `unquoted`, and whether it is the last of its record.
    fn read_field(&mut self, room: usize) -> Result<Option<(usize, bool)>> {
        let mut length = 0;
        self.raw.clear();
        loop {
            if self.unquoted.len() == length {
                self.unquoted.resize(2 * length + 1024, 0);
            }
            let input = self.input.fill_buf().map_err(unreadable)?;
            let (result, read, written) = self.parser.read_field(input, &mut self.unquoted[length..]);
            self.raw.extend_from_slice(&input[..read]);
            self.next_line += memchr::memchr_iter(self.dialect.line_end, &input[..read]).count() as u64;
            self.input.consume(read);
            length += written;
            match result {
                _ if self.raw.len() > room => return Err(too_long()),
                ReadFieldResult::Field { record_end } => return Ok(Some((length, record_end))),
                ReadFieldResult::End => return Ok(None),
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
            }
        }
    }

    fn cell(&self, length: usize) -> Result<Cell> {
        let (text, quoted) = (&self.unquoted[..length], self.dialect.quoting && self.raw.starts_with(b"\""));
        // The parser makes the best of bad quotes, which could lose text or swallow later rows.
        if quoted {
            let closing = length + memchr::memchr_iter(b'"', text).count() + 1;
            let is_end = |byte: &u8| [self.dialect.delimiter, b'\r', b'\n'].contains(byte);
            if !matches!(self.raw.get(closing..), Some([b'"', rest @ ..]) if rest.iter().all(is_end)) {
                return Err(Error::invalid(
                    "a field starts with a quote that does not close at its end; if quotes are plain text, add --no-quotes",
                ));
            }
        }
        Ok(Cell { text: str::from_utf8(text).map_err(|_| not_utf8())?.to_owned(), quoted })
    }
}

/// The rows below a header.
pub(super) struct DelimitedRows {
    records: RecordReader<BufReader<Text>>,
    header: Header,
}

impl DelimitedRows {
    pub fn new(input: Text, header: Header) -> Self {
        Self { records: RecordReader::new(BufReader::with_capacity(BUFFER_BYTES, input), header.dialect), header }
    }

    pub fn resumed(&self, input: Text) -> Self {
        Self::new(input, Header { line: 0, ..self.header.clone() })
    }

    pub fn line(&self) -> u64 {
        self.records.line
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.header.names.iter().flatten()
    }

    pub fn next(&mut self, options: &ReadOptions) -> Result<Option<Row>> {
        self.records.skip_to(self.header.line)?;
        // Where even the header has quotes, they say nothing about a field.
        let telling_quotes = !self.header.cells.iter().any(|cell| cell.quoted);
        while let Some(cells) = self.records.next()? {
            let is_empty = cells.iter().all(|cell| cell.is_blank() && !(cell.quoted && telling_quotes));
            if !is_empty && !self.header.is_repeated_by(&cells) {
                return self.row(cells, telling_quotes, options).map(Some);
            }
        }
        Ok(None)
    }

    fn row(&self, cells: Vec<Cell>, telling_quotes: bool, options: &ReadOptions) -> Result<Row> {
        let names = &self.header.names;
        if cells.len() < names.len() || cells[names.len()..].iter().any(|cell| !cell.is_blank()) {
            let (found, delimiter) = (cells.len(), char::from(self.header.dialect.delimiter));
            return Err(Error::invalid(format!(
                "the header has {} columns, and this row has {found}; text with {delimiter:?} or a line break needs quotes",
                names.len()
            )));
        }
        let field = |(name, Cell { mut text, quoted }): (&Option<String>, Cell)| {
            if quoted && telling_quotes && text.starts_with('\'') && needs_guard(&text) {
                text.remove(0);
            }
            let is_null = options
                .null
                .as_ref()
                .map_or(!quoted && text.is_empty(), |null| text == *null && !(quoted && telling_quotes));
            Some(Field { column: name.clone()?, value: Some(if is_null { Value::NULL } else { text.into() }) })
        };
        Ok(Row { fields: names.iter().zip(cells).filter_map(field).collect() })
    }
}
