//! Reading JSON Lines into checked batches of rows.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use concord_codec::{ROW_BYTES_MAX, Table, json};
use concord_proto::v1::{Key, Mutation, Row};

use crate::{Error, Result};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: usize = 10_000;
/// Leaves room for the largest row with all of its text escaped.
const LINE_BYTES_MAX: usize = 6 * ROW_BYTES_MAX;
const READ_BUFFER_BYTES: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Smaller inputs are not worth splitting a table for.
const SAMPLED_BYTES_MIN: u64 = 64 << 10;
const SAMPLES: u64 = 256;

/// JSON Lines to load: one object for each row.
pub struct Source {
    name: String,
    input: Input,
}

enum Input {
    /// A regular file, with its size.
    File(File, u64),
    Stream(Box<dyn Read + Send>),
}

impl Source {
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.map_err(|error| Error::invalid(format!("cannot read {name}: {error}")))?;
        Ok(if metadata.is_file() {
            Self { name, input: Input::File(file, metadata.len()) }
        } else {
            Self::stream(name, file)
        })
    }

    /// `name` is for error messages.
    pub fn stream(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self { name: name.into(), input: Input::Stream(Box::new(reader)) }
    }

    /// The size, if it is known.
    pub fn bytes(&self) -> Option<u64> {
        if let Input::File(_, bytes) = self.input { Some(bytes) } else { None }
    }

    /// The keys of rows that are spread evenly over a file, `total_bytes` being the size of all sources.
    pub(super) fn sample(&mut self, table: &Table, total_bytes: u64) -> io::Result<Vec<Key>> {
        let Input::File(file, bytes) = &mut self.input else { return Ok(Vec::new()) };
        let mut keys = Vec::new();
        for offset in
            (0..*bytes).step_by((total_bytes / SAMPLES).max(1) as usize).filter(|_| total_bytes >= SAMPLED_BYTES_MIN)
        {
            file.seek(SeekFrom::Start(offset))?;
            // The first line is only the end of one.
            let line = BufReader::new(Read::by_ref(file).take(BATCH_BYTES as u64)).split(b'\n').nth(1).transpose()?;
            let key = |line: Vec<u8>| table.decode_key(&table.encode_row(&json::parse_row(&line).ok()?).ok()?.key).ok();
            keys.extend(line.and_then(key));
        }
        file.rewind()?;
        Ok(keys)
    }
}

/// Rows that fit the table.
#[derive(Default)]
pub(super) struct Batch {
    pub mutations: Vec<Mutation>,
    /// Hashes of the rows' keys.
    pub keys: HashSet<u64>,
    /// Of the input.
    pub bytes: usize,
}

/// Gives `send` the sources' rows in order, until it returns `false`. The rows before a bad one are sent.
pub(super) fn read_batches(sources: Vec<Source>, table: &Table, mut send: impl FnMut(Batch) -> bool) -> Result<()> {
    let (hasher, mut batch, mut line) = (RandomState::new(), Batch::default(), Vec::new());
    for Source { name, input } in sources {
        let reader: Box<dyn Read> = match input {
            Input::File(file, _) => Box::new(file),
            Input::Stream(stream) => stream,
        };
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
        for number in 1u64.. {
            match read_row(&mut reader, &mut line, table) {
                Ok(_) if line.is_empty() => break,
                Ok(None) => {}
                Ok(Some((row, key))) => {
                    batch.keys.insert(hasher.hash_one(key));
                    batch.mutations.push(Mutation::put(row));
                }
                Err(error) => {
                    send(batch);
                    return Err(error.within(format!("{name}, line {number}")));
                }
            }
            batch.bytes += line.len();
            if (batch.bytes >= BATCH_BYTES || batch.mutations.len() >= BATCH_ROWS) && !send(std::mem::take(&mut batch))
            {
                return Ok(());
            }
        }
    }
    send(batch);
    Ok(())
}

/// The next line's row and key; `None` for a blank line. At the end `line` is left empty.
fn read_row(reader: &mut impl BufRead, line: &mut Vec<u8>, table: &Table) -> Result<Option<(Row, Vec<u8>)>> {
    line.clear();
    reader.take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', line).map_err(Error::invalid)?;
    if line.len() > LINE_BYTES_MAX {
        return Err(Error::invalid(format!(
            "the line is over {LINE_BYTES_MAX} bytes, and a row can have {ROW_BYTES_MAX}"
        )));
    }
    let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }
    let row = json::parse_row(text).map_err(|error| match std::str::from_utf8(text) {
        Ok(_) => Error::invalid(format!("{error}; the input must be JSON Lines, with one object on each line")),
        Err(_) => Error::invalid("the text is not UTF-8; save the file as UTF-8, uncompressed"),
    })?;
    let key = table.encode_row(&row)?.key;
    Ok(Some((row, key)))
}
