//! A file or stream to load, and the way from its bytes to its records.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use concord_codec::Table;
use concord_proto::v1::Row;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::delimited::DelimitedRows;
use super::header::Header;
use super::objects::Objects;
use super::values::Spelling;
use crate::{Error, Result};

/// How much of the start shows the format and the header.
const HEAD_BYTES: u64 = 256 << 10;
const MAGIC_BYTES: u64 = 8;

pub(super) type Text = Box<dyn Read + Send>;

/// How a file writes its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An object on each line
    Jsonl,
    /// An array of objects
    Json,
    /// Fields between commas or another delimiter
    Csv,
    /// Fields between tabs
    Tsv,
}

impl Format {
    /// By a file's extension, or the one before that of its compression.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut extensions = name.rsplit('.').skip_while(|last| ["gz", "zst", "xz"].contains(last));
        match extensions.next()? {
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "json" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            _ => None,
        }
    }
}

/// What a file cannot show by itself. Most files need none of it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ReadOptions {
    /// Otherwise it is told from the name and the text
    #[arg(long)]
    pub format: Option<Format>,
    /// Such as windows-1252. Otherwise UTF-8, or what a byte order mark says
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// Otherwise a comma, tab, semicolon or |, whichever the file has
    #[arg(long, value_name = "CHARACTER")]
    pub delimiter: Option<char>,
    /// Quotes are text like any other
    #[arg(long)]
    pub no_quotes: bool,
    /// The line that names the columns
    #[arg(long, value_name = "NUMBER")]
    pub header_line: Option<u64>,
    /// What stands for NULL, such as \N. Otherwise it is an empty field without quotes
    #[arg(long, value_name = "TEXT")]
    pub null: Option<String>,
    /// Numbers are written as 1.234,5
    #[arg(long, conflicts_with = "decimal_point")]
    pub decimal_comma: bool,
    /// Numbers are written as 1,234.5
    #[arg(long)]
    pub decimal_point: bool,
    /// As for strptime, such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    pub date_format: Option<String>,
    /// Of times that name none, such as UTC or Europe/Paris
    #[arg(long, value_name = "NAME")]
    pub time_zone: Option<String>,
    /// Leave out these columns of the file
    #[arg(long, value_delimiter = ',', value_name = "NAME[,…]")]
    pub skip_columns: Vec<String>,
}

impl ReadOptions {
    pub(super) fn keeps(&self, column: &str) -> bool {
        let is_it = |skipped: &String| column_name(skipped).to_lowercase() == column_name(column).to_lowercase();
        !self.skip_columns.iter().any(is_it)
    }
}

/// A file's name for a column as a table's: `Unit price ($)` is `Unit_price`.
pub(super) fn column_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").trim_start_matches('-').to_owned()
}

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
            let text = decode(decompress(Box::new(Counted(bytes, read)))?, self.options.encoding.as_deref())?;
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

struct Counted(Text, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| _ = self.1.fetch_add(read as u64, Ordering::Relaxed))
    }
}

fn peek(mut input: Text, bytes: u64) -> Result<(Vec<u8>, Text)> {
    let mut head = Vec::new();
    input.by_ref().take(bytes).read_to_end(&mut head).map_err(unreadable)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

pub(super) fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("the input cannot be read: {error}"))
}

pub(super) fn not_utf8() -> Error {
    Error::invalid("the text is not UTF-8; name its encoding, as in --encoding windows-1252")
}

fn decompress(input: Text) -> Result<Text> {
    let (magic, input) = peek(input, MAGIC_BYTES)?;
    let input = BufReader::new(input);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        // The second is a frame to skip, which a parallel compressor starts with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(input)),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(Error::invalid("this is a workbook or a zip archive; save it as CSV, or unpack it"));
        }
        _ => Box::new(input),
    })
}

fn decode(input: Text, name: Option<&str>) -> Result<Text> {
    let unknown = |name| Error::invalid(format!("there is no encoding `{name}`; one is windows-1252"));
    let encoding = name.map(|name| Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| unknown(name)));
    // UTF-8 passes as it is, so that a bad byte is an error and not a replacement character.
    let encoding = encoding.transpose()?.filter(|&encoding| encoding != encoding_rs::UTF_8);
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(input)))
}
