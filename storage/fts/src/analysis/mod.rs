//! Cutting text into tokens. Indexing, brute force, highlighting and queries all call
//! [`Parser::analyze`]. Tokens always have consecutive positions.

mod cutting;
mod english;
mod folding;

use std::ops::Range;

use concord_codec::{NGRAM_SIZE_DEFAULT, NGRAM_SIZES};

use self::cutting::{Cut, cut};
pub(crate) use self::english::is_stop_word;
use crate::LayoutError;

/// A longer token is kept as its start and a checksum of the whole, so it is still found.
const TOKEN_BYTES_MAX: usize = 255;
pub(crate) const TOKEN_START_BYTES: usize = 200;

/// A way to cut text into tokens. Its behaviour is fixed by its versioned name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parser {
    /// Folded runs of letters and digits; single characters in scripts without spaces, and in Korean.
    Standard,
    /// Like `Standard`, with stems for tokens and no possessive `'s`.
    English,
    /// Like `Standard`, with dictionary words in scripts without spaces.
    Multilingual,
    /// Every so many neighbouring characters of a run, or all of a shorter one.
    Ngram(u8),
}

pub struct Token<'t> {
    /// UTF-8.
    pub text: &'t [u8],
    /// The bytes that it was made from.
    pub source: Range<usize>,
    /// It is part of the same word as the token before, so a query wants the two side by side.
    pub joined: bool,
}

impl Parser {
    /// Takes the name that users write, or the versioned one, in any letter case.
    pub fn from_name(name: &str) -> Result<Self, LayoutError> {
        let lower = name.to_ascii_lowercase();
        let sized = lower.strip_suffix(')').and_then(|name| name.split_once('('));
        let (base, size) = sized.map_or((&lower[..], None), |(base, size)| (base, Some(size)));
        let parser = match (base.strip_suffix("_v1").unwrap_or(base), size) {
            ("standard", None) => Some(Self::Standard),
            ("english", None) => Some(Self::English),
            ("multilingual", None) => Some(Self::Multilingual),
            ("ngram", None) => Some(Self::Ngram(NGRAM_SIZE_DEFAULT)),
            ("ngram", Some(size)) => size.parse().ok().filter(|size| NGRAM_SIZES.contains(size)).map(Self::Ngram),
            _ => None,
        };
        parser.ok_or_else(|| LayoutError::UnknownParser(name.to_owned()))
    }

    pub fn name(self) -> String {
        self.versioned_name().replace("_V1", "").to_ascii_lowercase()
    }

    /// The name that is stored with an index.
    pub fn versioned_name(self) -> String {
        match self {
            Self::Standard => "STANDARD_V1".to_owned(),
            Self::English => "ENGLISH_V1".to_owned(),
            Self::Multilingual => "MULTILINGUAL_V1".to_owned(),
            Self::Ngram(NGRAM_SIZE_DEFAULT) => "NGRAM_V1".to_owned(),
            Self::Ngram(size) => format!("NGRAM_V1({size})"),
        }
    }

    /// Calls `emit` with each token, in order.
    pub fn analyze(self, text: &str, mut emit: impl FnMut(Token)) {
        let mut bounded = |token: Token| match token.text.len() {
            ..=TOKEN_BYTES_MAX => emit(token),
            _ => emit(Token { text: &shorten(token.text), ..token }),
        };
        match self {
            Self::Standard => cut(text, Cut::Characters, bounded),
            Self::English => english::analyze(text, &mut bounded),
            Self::Multilingual => cut(text, Cut::Dictionary, &mut bounded as &mut dyn FnMut(Token)),
            Self::Ngram(size) => cut(text, Cut::Grams(size.into()), &mut bounded as &mut dyn FnMut(Token)),
        }
    }

    /// Like [`Self::analyze`], with only each token's bytes.
    #[inline]
    pub fn tokenize(self, text: &str, mut emit: impl FnMut(&[u8])) {
        self.analyze(text, |token| emit(token.text));
    }
}

#[cold]
fn shorten(token: &[u8]) -> Vec<u8> {
    let whole = String::from_utf8_lossy(token);
    let start: String = whole.char_indices().take_while(|(at, _)| *at < TOKEN_START_BYTES).map(|(_, c)| c).collect();
    format!("{start}#{:x}#{:08x}", token.len(), crc32fast::hash(token)).into_bytes()
}
