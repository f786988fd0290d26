//! From an input's bytes to UTF-8: counting, decompressing and decoding them.

use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result};

const MAGIC_BYTES: u64 = 8;

pub(super) type Text = Box<dyn Read + Send>;

/// `read` counts the bytes that are taken from `input`.
pub(super) fn text_of(input: Text, encoding: Option<&str>, read: Arc<AtomicU64>) -> Result<Text> {
    decode(decompress(Box::new(Counted(input, read)))?, encoding)
}

struct Counted(Text, Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| _ = self.1.fetch_add(read as u64, Ordering::Relaxed))
    }
}

/// The first `bytes` of the input, and all of it again.
pub(super) fn peek(mut input: Text, bytes: u64) -> Result<(Vec<u8>, Text)> {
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
