//! Finding the runs of letters and digits in a text, and cutting them into tokens.

use std::sync::LazyLock;

use icu_segmenter::{WordSegmenter, WordSegmenterBorrowed};

use super::Token;
use super::folding::{Folded, Letter, Spacing};

static SEGMENTER: LazyLock<WordSegmenterBorrowed<'static>> =
    LazyLock::new(|| WordSegmenter::new_dictionary(Default::default()));
/// The segmenter's time grows faster than its input, and real text has punctuation far more often than this.
const SEGMENTED_LETTERS_MAX: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cut {
    /// Scripts without spaces are cut into characters.
    Characters,
    /// They are cut into dictionary words.
    Dictionary,
    /// Every run is cut into overlapping pieces of this many characters.
    Grams(usize),
}

#[inline]
pub(super) fn cut(text: &str, how: Cut, mut emit: impl FnMut(Token)) {
    // ASCII separators stay separators when folded, so the pieces between them can be taken one
    // by one, and most need no Unicode tables.
    let (bytes, mut lowered, mut folded) = (text.as_bytes(), Vec::new(), Folded::default());
    let needs_letters = if let Cut::Grams(_) = how { LOWER | UPPER | NON_ASCII } else { NON_ASCII };
    let mut end = 0;
    while end < bytes.len() {
        let (start, mut seen) = (end, 0);
        while let Some(&byte) = bytes.get(end)
            && BYTE_CLASS[usize::from(byte)] != SEPARATOR
        {
            seen |= BYTE_CLASS[usize::from(byte)];
            end += 1;
        }
        if seen & needs_letters != 0 {
            folded.read(&text[start..end], start);
            cut_letters(&folded, how, &mut emit);
        } else if seen != 0 {
            let mut token = &bytes[start..end];
            if seen & UPPER != 0 {
                lowered.clear();
                lowered.extend(token.iter().map(u8::to_ascii_lowercase));
                token = &lowered;
            }
            emit(Token { text: token, source: start..end, joined: false });
        }
        end += 1;
    }
}

fn cut_letters(folded: &Folded, how: Cut, emit: &mut dyn FnMut(Token)) {
    let mut emit = |letters: &[Letter], joined: bool| {
        if let (Some(first), Some(last)) = (letters.first(), letters.last()) {
            emit(Token {
                text: folded.text_of(letters).as_bytes(),
                source: first.source.start..last.source.end,
                joined,
            });
        }
    };
    for run in folded.letters.chunk_by(|_, next| !next.starts_run) {
        if let Cut::Grams(size) = how {
            run.windows(size.clamp(1, run.len())).enumerate().for_each(|(place, gram)| emit(gram, place > 0));
            continue;
        }
        let alike = |a: &Letter, b: &Letter| match how {
            Cut::Dictionary => a.spacing == b.spacing,
            _ => (a.spacing == Spacing::Spaced) == (b.spacing == Spacing::Spaced),
        };
        for letters in run.chunk_by(alike) {
            match letters[0].spacing {
                Spacing::Spaced => emit(letters, false),
                Spacing::Unspaced if how == Cut::Dictionary => {
                    letters.chunks(SEGMENTED_LETTERS_MAX).for_each(|piece| segment(folded, piece, &mut emit));
                }
                _ => letters.chunks(1).enumerate().for_each(|(place, letter)| emit(letter, place > 0)),
            }
        }
    }
}

fn segment(folded: &Folded, mut letters: &[Letter], emit: &mut impl FnMut(&[Letter], bool)) {
    let start = letters[0].text.start;
    for border in SEGMENTER.segment_str(folded.text_of(letters)) {
        let (word, rest) = letters.split_at(letters.partition_point(|letter| letter.text.start < start + border));
        emit(word, false);
        letters = rest;
    }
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
