//! English: Snowball stems, no possessives, and the words that a query passes over.

use std::cell::RefCell;

use foldhash::HashMap;
use frostem::{Algorithm, Stemmer};

use super::Token;
use super::cutting::{Cut, cut};

/// No English word is longer.
const STEMMED_BYTES_MAX: usize = 64;
const REMEMBERED_STEMS_MAX: usize = 32 << 10;

/// They are indexed like any other word, so that phrases are exact.
const STOP_WORDS: &str = "a about an and any are as at be been being but by can could did do does for from had has have how \
    if in into is it its no not of on or should so such than that the their then there these they this those to was were \
    what when where which while who why will with would";

type Stems = HashMap<Box<[u8]>, Box<[u8]>>;

thread_local! {
    /// Stemming costs many times more than a lookup, and a few words make up most of any text.
    static STEMS: RefCell<Stems> = RefCell::default();
}

pub(crate) fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.split(' ').any(|stop_word| stop_word.eq_ignore_ascii_case(word))
}

pub(super) fn analyze(text: &str, emit: &mut dyn FnMut(Token)) {
    let (stemmer, mut stems, mut last_end) = (Stemmer::new(Algorithm::English), STEMS.take(), None);
    cut(text, Cut::Characters, |token| {
        let gap = last_end.replace(token.source.end).and_then(|end| text.get(end..token.source.start));
        if token.text == b"s" && matches!(gap, Some("'" | "’")) {
            return;
        } else if let Some(stem) = stems.get(token.text) {
            return emit(Token { text: stem, ..token });
        }
        let Some(word) = str::from_utf8(token.text).ok().filter(|word| word.len() <= STEMMED_BYTES_MAX) else {
            return emit(token);
        };
        if stems.len() == REMEMBERED_STEMS_MAX {
            stems.clear();
        }
        let stem = stems.entry(token.text.into()).or_insert_with(|| stemmer.stem(word).as_bytes().into());
        emit(Token { text: stem, ..token });
    });
    STEMS.set(stems);
}
