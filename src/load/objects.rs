//! Reading JSON objects one at a time: on lines of their own, spread over several, or in an array.

use std::io::Read;

use concord_codec::{RowError, json};
use concord_proto::v1::Row;

use super::text::{Text, not_utf8, unreadable};
use super::{RECORD_BYTES_MAX, ReadOptions, too_long};
use crate::{Error, Result};

const READ_BYTES_MIN: usize = 64 << 10;

/// What came last.
#[derive(Clone, Copy, PartialEq)]
enum After {
    /// The start, or something whole.
    Nothing,
    Bracket,
    Element,
    Comma,
}

pub(super) struct Objects {
    input: Text,
    buffer: Vec<u8>,
    /// In `buffer`, where the last row starts and ends.
    start: usize,
    end: usize,
    /// Of the start of `buffer`.
    line: u64,
    after: After,
}

fn lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

impl Objects {
    pub fn new(input: Text) -> Self {
        Self { input, buffer: Vec::new(), start: 0, end: 0, line: 1, after: After::Nothing }
    }

    pub fn line(&self) -> u64 {
        self.line + lines(&self.buffer[..self.start])
    }

    pub fn next(&mut self, options: &ReadOptions) -> Result<Option<Row>> {
        self.start = self.end;
        if !self.skip_to_object()? {
            return Ok(None);
        }
        loop {
            let text = &self.buffer[self.start..];
            match json::parse_first_row(text, |column| options.keeps(column)) {
                Ok(Some((row, length))) => {
                    self.end = self.start + length;
                    return Ok(Some(row));
                }
                Ok(None) if text.len() > RECORD_BYTES_MAX => return Err(too_long()),
                Ok(None) if self.read_more()? => {}
                Ok(None) => return Err(Error::invalid("not valid JSON: the input ends inside this object")),
                Err(error @ RowError::Nested { .. }) => {
                    return Err(Error::invalid(format!("{error}, or leave it out with --skip-columns")));
                }
                Err(error) => {
                    let text = &self.buffer[self.start..];
                    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
                    let is_text = str::from_utf8(line).err().is_none_or(|error| error.error_len().is_none());
                    return Err(if is_text { error.into() } else { not_utf8() });
                }
            }
        }
    }

    /// Passes over spaces and an array's punctuation. `false` at the end.
    fn skip_to_object(&mut self) -> Result<bool> {
        loop {
            let Some(&byte) = self.buffer.get(self.start) else {
                match (self.read_more()?, self.after) {
                    (true, _) => continue,
                    (false, After::Nothing) => return Ok(false),
                    _ => return Err(Error::invalid("not valid JSON: the input ends inside the array")),
                }
            };
            self.after = match (byte, self.after) {
                (b' ' | b'\t' | b'\r' | b'\n', after) => after,
                (b'[', After::Nothing) => After::Bracket,
                (b',', After::Element) => After::Comma,
                (b']', After::Bracket | After::Element | After::Comma) => After::Nothing,
                (_, After::Element) => return Err(Error::invalid("not valid JSON: expected `,` or `]` after a row")),
                (_, after) => {
                    self.after = if after == After::Nothing { after } else { After::Element };
                    return Ok(true);
                }
            };
            self.start += 1;
        }
    }

    /// At least doubles what is unread, so that a long row is parsed only a few times.
    fn read_more(&mut self) -> Result<bool> {
        self.line = self.line();
        self.buffer.drain(..self.start);
        (self.start, self.end) = (0, 0);
        let wanted = self.buffer.len().max(READ_BYTES_MIN) as u64;
        Ok(self.input.by_ref().take(wanted).read_to_end(&mut self.buffer).map_err(unreadable)? > 0)
    }
}
