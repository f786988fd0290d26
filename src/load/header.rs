//! Finding a delimited file's separator and header, which may have a title and notes above it.

use std::collections::BTreeMap;

use concord_codec::Table;

use super::delimited::{Cell, Dialect, RecordReader};
use super::options::column_name;
use super::{Format, ReadOptions};
use crate::{Error, Result};

const DELIMITERS: [u8; 4] = *b",\t;|";
const RECORDS_MAX: usize = 100;

#[derive(Clone)]
pub(super) struct Header {
    pub dialect: Dialect,
    pub line: u64,
    pub cells: Vec<Cell>,
    /// `None` for a column that is left out.
    pub names: Vec<Option<String>>,
}

/// The first records that are not blank, under one dialect, with their lines.
struct Reading {
    dialect: Dialect,
    records: Vec<(u64, Vec<Cell>)>,
    failure: Option<Error>,
}

fn filled(cells: &[Cell]) -> usize {
    cells.iter().filter(|cell| !cell.is_blank()).count()
}

impl Reading {
    fn new(head: &[u8], dialect: Dialect, first_line: u64) -> Self {
        let (mut reader, mut reading) =
            (RecordReader::new(head, dialect), Self { dialect, records: Vec::new(), failure: None });
        reading.failure = reader.skip_to(first_line).err();
        for _ in 0..RECORDS_MAX {
            match reader.next() {
                Ok(Some(cells)) => reading.records.extend((filled(&cells) > 0).then_some((reader.line, cells))),
                Ok(None) => break,
                Err(error) if reading.records.is_empty() => {
                    reading.failure = Some(error.within(format!("line {}", reader.line)));
                    break;
                }
                Err(_) => break,
            }
        }
        reading
    }

    /// The first record that names the table's key, and how many of its columns that names.
    fn naming(&self, table: &Table) -> Option<((usize, usize), usize)> {
        self.records.iter().enumerate().find_map(|(place, (_, cells))| {
            let named: Vec<_> = cells.iter().filter_map(|cell| table.column(&column_name(&cell.text)).ok()).collect();
            table.key_columns().all(|column| named.contains(&column)).then_some(((named.len(), cells.len()), place))
        })
    }

    /// The first record that is about as full as the rows are, and how many records have their width.
    fn fitting(&self) -> Option<((usize, usize), usize)> {
        let mut widths = BTreeMap::<usize, usize>::new();
        self.records.iter().for_each(|(_, cells)| *widths.entry(cells.len()).or_default() += 1);
        let (width, records) = widths.into_iter().max_by_key(|(_, records)| *records)?;
        let fullest =
            self.records.iter().filter(|(_, cells)| cells.len() == width).map(|(_, cells)| filled(cells)).max()?;
        let place =
            self.records.iter().position(|(_, cells)| filled(cells) + 1 >= fullest && 2 * filled(cells) > fullest)?;
        Some(((if width > 1 { records } else { 0 }, width), place))
    }
}

impl Header {
    /// `head` is the start of the text.
    pub fn find(head: &[u8], format: Option<Format>, options: &ReadOptions, table: Option<&Table>) -> Result<Self> {
        let delimiters = match options.delimiter {
            Some(delimiter) if delimiter.is_ascii() && !"\"\r\n".contains(delimiter) => vec![delimiter as u8],
            Some(_) => {
                return Err(Error::invalid("a delimiter must be an ASCII character, and no quote or line break"));
            }
            None if format == Some(Format::Tsv) => vec![b'\t', b',', b';', b'|'],
            None => DELIMITERS.to_vec(),
        };
        let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let read = |delimiter| {
            let dialect = Dialect { delimiter, quoting: !options.no_quotes, padded: false, line_end };
            Reading::new(head, dialect, options.header_line.unwrap_or(1))
        };
        let readings: Vec<Reading> = delimiters.into_iter().map(read).collect();
        let candidate = |reading| {
            let (rank, place) = table.map_or_else(|| Reading::fitting(reading), |table| reading.naming(table))?;
            Some((rank, reading, if options.header_line.is_some() { 0 } else { place }))
        };
        // Of equals this takes the last, and so the first delimiter.
        let Some((_, reading, place)) = readings.iter().rev().filter_map(candidate).max_by_key(|(rank, ..)| *rank)
        else {
            return Err(readings
                .into_iter()
                .find_map(|reading| reading.failure)
                .unwrap_or_else(|| no_header(head, table)));
        };

        let (line, cells) = reading.records[place].clone();
        if table.is_none() && options.header_line.is_none() && cells.iter().any(|cell| is_number(&cell.text)) {
            return Err(Error::invalid(format!(
                "line {line} has a number, so it looks like a row; add a header, or name it with --header-line"
            )));
        }
        let padded = cells.len() > 1 && cells[1..].iter().all(|cell| cell.text.starts_with(' ') && !cell.quoted);
        let named = cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1);
        let name = |(cell, number): (&Cell, usize)| {
            let name = Some(column_name(&cell.text)).filter(|name| !name.is_empty());
            Some(name.unwrap_or_else(|| format!("column_{number}"))).filter(|name| options.keeps(name))
        };
        let names = cells[..named].iter().zip(1..).map(name).collect();
        let dialect = Dialect { padded, ..reading.dialect };
        let cells = Reading::new(head, dialect, line).records.into_iter().next().map_or(cells, |(_, cells)| cells);
        Ok(Self { dialect, line, cells, names })
    }

    /// Joined files have their header again, perhaps after a byte order mark.
    pub fn is_repeated_by(&self, cells: &[Cell]) -> bool {
        let alike = |(own, other): (&Cell, &Cell)| {
            own.quoted == other.quoted && own.text == other.text.trim_start_matches('\u{feff}')
        };
        cells.len() == self.cells.len() && (cells == self.cells || self.cells.iter().zip(cells).all(alike))
    }
}

fn is_number(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok_and(f64::is_finite)
}

fn no_header(head: &[u8], table: Option<&Table>) -> Error {
    let start = String::from_utf8_lossy(head);
    let key = table.map_or(String::new(), |table| {
        format!(" with `{}`", table.column_names(&table.identity_col_ids()).join("`, `"))
    });
    Error::invalid(format!(
        "it is not JSON, and has no header{key}; it starts with `{:.60}`",
        start.trim_start().lines().next().unwrap_or_default()
    ))
}
