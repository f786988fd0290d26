//! A file or stream to load, and the way from its bytes to its records.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use concord_codec::Table;
use concord_proto::v1::Row;

use super::delimited::DelimitedRows;
use super::header::Header;
use super::objects::Objects;
use super::text::{Text, peek, text_of};
use super::values::Spelling;
use super::{Format, ReadOptions};
use crate::{Error, Result};

/// How much of the start shows the format and the header.
const HEAD_BYTES: u64 = 256 << 10;

/// Rows to load: CSV, TSV, JSON Lines or a JSON array, plain or compressed with gzip, zstd or xz.
pub struct Source {
    pub(super) name: String,
    pub(super) options: ReadOptions,
    /// A column that the file lacks, and that gets the number of each row.
    pub(super) numbered: Option<String>,
    input: Input,
}

enum Input {
    /// A regular file, with its size.
    File(File, u64),
    Stream(Text),
}

impl Source {
    /// Opens a file or a named pipe.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.map_err(|error| Error::invalid(format!("cannot read {name}: {error}")))?;
        let input = if metadata.is_file() { Input::File(file, metadata.len()) } else { Input::Stream(Box::new(file)) };
        Ok(Self { input, ..Self::stream(name, io::empty()) })
    }

    /// `name` is for error messages.
    pub fn stream(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self {
            name: name.into(),
            options: ReadOptions::default(),
            numbered: None,
            input: Input::Stream(Box::new(reader)),
        }
    }

    /// Says what the text cannot show by itself.
    pub fn with_options(self, options: ReadOptions) -> Self {
        Self { options, ..self }
    }

    /// The size, if it is known.
    pub fn bytes(&self) -> Option<u64> {
        if let Input::File(_, bytes) = self.input { Some(bytes) } else { None }
    }

    /// Copies a stream into a temporary file, so that it can be opened twice.
    pub(super) fn keep(&mut self) -> Result<()> {
        if let Input::Stream(stream) = &mut self.input {
            let mut file = tempfile::tempfile()?;
            let bytes = io::copy(stream, &mut file).map_err(|error| Error::invalid(error).within(&self.name))?;
            self.input = Input::File(file, bytes);
        }
        Ok(())
    }

    /// A file's bytes from `offset` on, or all of a stream's.
    pub(super) fn bytes_from(&mut self, offset: u64) -> io::Result<Text> {
        Ok(match &mut self.input {
            Input::File(file, _) => file.seek(SeekFrom::Start(offset)).and_then(|_| file.try_clone()).map(Box::new)?,
            Input::Stream(stream) => std::mem::replace(stream, Box::new(io::empty())),
        })
    }

    /// `read` counts the input's bytes. A table's columns help to find the header.
    pub(super) fn open(&mut self, table: Option<&Table>, read: Arc<AtomicU64>) -> Result<(Records, Spelling)> {
        // A file that gets row numbers has no key to look for, and is read as it was for making its table.
        let table = table.filter(|_| self.numbered.is_none());
        let opened = self.bytes_from(0).map_err(Error::invalid).and_then(|bytes| {
            let text = text_of(bytes, self.options.encoding.as_deref(), read)?;
            let (head, text) = peek(text, HEAD_BYTES)?;
            let format = self.options.format.or_else(|| Format::of_path(self.name.as_ref()));
            let looks_like_json = matches!(head.trim_ascii_start(), [] | [b'{' | b'[', ..]);
            let records = match format {
                _ if head.trim_ascii().is_empty() => Records::Json(Objects::new(text)),
                Some(Format::Json | Format::Jsonl) => Records::Json(Objects::new(text)),
                None if looks_like_json => Records::Json(Objects::new(text)),
                _ => Records::Delimited(Box::new(DelimitedRows::new(
                    text,
                    Header::find(&head, format, &self.options, table)?,
                ))),
            };
            Ok((records, Spelling::new(&self.options)?))
        });
        opened.map_err(|error| error.within(&self.name))
    }
}

/// Rows with the file's column names, and its values untyped.
pub(super) enum Records {
    Json(Objects),
    Delimited(Box<DelimitedRows>),
}

impl Records {
    pub fn next(&mut self, options: &ReadOptions) -> Result<Option<Row>> {
        match self {
            Self::Json(objects) => objects.next(options),
            Self::Delimited(rows) => rows.next(options),
        }
    }

    /// Where the last row, or the failure, began.
    pub fn line(&self) -> u64 {
        match self {
            Self::Json(objects) => objects.line(),
            Self::Delimited(rows) => rows.line(),
        }
    }

    /// The same kind of rows, from a line in the middle of the file.
    pub fn resumed(&self, text: Text) -> Self {
        match self {
            Self::Json(_) => Self::Json(Objects::new(text)),
            Self::Delimited(rows) => Self::Delimited(Box::new(rows.resumed(text))),
        }
    }
}
