//! Cutting text into tokens. Indexing, brute force and queries all call this one function.

use unicode_normalization::UnicodeNormalization;

use crate::LayoutError;

/// A longer token is kept as its start and a checksum of the whole, so it is still found.
const TOKEN_BYTES_MAX: usize = 255;
const TOKEN_START_BYTES: usize = 200;

/// A way to cut text into tokens. Its behaviour is fixed by its versioned name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parser {
    /// Runs of letters and digits, after NFKC normalisation, in lower case.
    Standard,
}

impl Parser {
    /// Takes the name that users write, or the versioned one, in any letter case.
    pub fn from_name(name: &str) -> Result<Self, LayoutError> {
        let named =
            |parser: &Self| [parser.name(), parser.versioned_name()].iter().any(|n| n.eq_ignore_ascii_case(name));
        [Self::Standard].into_iter().find(named).ok_or_else(|| LayoutError::UnknownParser(name.to_owned()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
        }
    }

    /// The name that is stored with an index.
    pub fn versioned_name(self) -> &'static str {
        match self {
            Self::Standard => "STANDARD_V1",
        }
    }

    /// Calls `emit` with the UTF-8 bytes of each token, in order.
    pub fn tokenize(self, text: &str, mut emit: impl FnMut(&[u8])) {
        // ASCII separators stay separators under NFKC, so the pieces between them can be taken
        // one by one, and most need no Unicode tables.
        let bytes = text.as_bytes();
        let mut lowered = Vec::new();
        let mut end = 0;
        while end < bytes.len() {
            let start = end;
            let mut seen = 0;
            while let Some(&byte) = bytes.get(end)
                && BYTE_CLASS[usize::from(byte)] != SEPARATOR
            {
                seen |= BYTE_CLASS[usize::from(byte)];
                end += 1;
            }
            if seen & NON_ASCII != 0 {
                let normalized: String = text[start..end].nfkc().collect();
                for run in normalized.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()) {
                    emit_bounded(run.to_lowercase().as_bytes(), &mut emit);
                }
            } else if seen & UPPER != 0 {
                lowered.clear();
                lowered.extend(bytes[start..end].iter().map(u8::to_ascii_lowercase));
                emit_bounded(&lowered, &mut emit);
            } else if seen != 0 {
                emit_bounded(&bytes[start..end], &mut emit);
            }
            end += 1;
        }
    }
}

#[inline]
fn emit_bounded(token: &[u8], emit: &mut impl FnMut(&[u8])) {
    let shortened;
    emit(if token.len() <= TOKEN_BYTES_MAX {
        token
    } else {
        shortened = shorten(token);
        &shortened
    });
}

#[cold]
fn shorten(token: &[u8]) -> Vec<u8> {
    let whole = String::from_utf8_lossy(token);
    let start: String = whole.char_indices().take_while(|(at, _)| *at < TOKEN_START_BYTES).map(|(_, c)| c).collect();
    format!("{start}#{:x}#{:08x}", token.len(), crc32fast::hash(token)).into_bytes()
}

const SEPARATOR: u8 = 0;
const LOWER: u8 = 1;
const UPPER: u8 = 2;
const NON_ASCII: u8 = 4;

const BYTE_CLASS: [u8; 256] = {
    let mut classes = [NON_ASCII; 256];
    let mut byte = 0u8;
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'a'..=b'z' | b'0'..=b'9' => LOWER,
            b'A'..=b'Z' => UPPER,
            _ => SEPARATOR,
        };
        byte += 1;
    }
    classes
};
