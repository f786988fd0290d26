//! Making the spellings of a letter one: compatibility forms, letter case, invisible characters,
//! and accents in Latin and Greek. Each letter remembers the bytes that it came from.

use std::ops::Range;
use std::sync::OnceLock;

use icu_casemap::CaseMapper;
use icu_normalizer::{ComposingNormalizer, DecomposingNormalizer};
use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup, LineBreak, Script};
use icu_properties::{CodePointMapData, CodePointSetData};

/// How a letter's script shows where words end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spacing {
    Spaced,
    Unspaced,
    /// Korean has spaces, but writes particles as part of the word before.
    Hangul,
}

/// A letter or digit, with its marks.
pub(super) struct Letter {
    /// In the folded text.
    pub text: Range<usize>,
    pub source: Range<usize>,
    pub spacing: Spacing,
    pub starts_run: bool,
}

/// The letters of a piece of text.
#[derive(Default)]
pub(super) struct Folded {
    text: String,
    pub letters: Vec<Letter>,
    in_run: bool,
}

impl Folded {
    /// `offset` is where `piece` starts in its text.
    pub fn read(&mut self, piece: &str, offset: usize) {
        self.text.clear();
        self.letters.clear();
        self.in_run = false;
        let mut characters = piece.char_indices().map(|(at, c)| (at..at + c.len_utf8(), Traits::of(c))).peekable();
        while let Some((Range { start, mut end }, first)) = characters.next() {
            let mut alone = first.folded;
            while let Some((next, _)) = characters.next_if(|(_, next)| next.attaches) {
                (end, alone) = (next.end, None);
            }
            // A sign such as ™ folds to letters, but is no part of the word beside it.
            self.in_run &= !first.is_symbol;
            let source = offset + start..offset + end;
            match alone {
                Some(c) => self.push(c, source),
                None => fold(&piece[start..end]).chars().for_each(|c| self.push(c, source.clone())),
            }
            self.in_run &= !first.is_symbol;
        }
    }

    fn push(&mut self, c: char, source: Range<usize>) {
        let text = self.text.len()..self.text.len() + c.len_utf8();
        match (Traits::of(c).class, self.letters.last_mut()) {
            (Class::Letter(spacing), _) => {
                self.letters.push(Letter { text, source, spacing, starts_run: !self.in_run })
            }
            (Class::Mark, Some(last)) if self.in_run => (last.text.end, last.source.end) = (text.end, source.end),
            _ => return self.in_run = false,
        }
        self.text.push(c);
        self.in_run = true;
    }

    /// Of neighbouring letters.
    pub fn text_of(&self, letters: &[Letter]) -> &str {
        letters.first().zip(letters.last()).map_or("", |(first, last)| &self.text[first.text.start..last.text.end])
    }
}

#[derive(Clone, Copy)]
enum Class {
    Letter(Spacing),
    Mark,
    Separator,
}

#[derive(Clone, Copy)]
struct Traits {
    class: Class,
    /// It is folded together with the character before.
    attaches: bool,
    is_symbol: bool,
    /// What it folds to by itself, if that is one character.
    folded: Option<char>,
}

const PAGE_CHARS: usize = 128;
const PAGES: usize = (char::MAX as usize + 1) / PAGE_CHARS;

impl Traits {
    /// Worked out once for each page of characters that is met.
    #[inline]
    fn of(c: char) -> Self {
        static KNOWN: [OnceLock<Box<[Traits; PAGE_CHARS]>>; PAGES] = [const { OnceLock::new() }; PAGES];
        let (page, place) = (c as usize / PAGE_CHARS, c as usize % PAGE_CHARS);
        let work_out = |place: usize| Self::work_out(char::from_u32((page * PAGE_CHARS + place) as u32).unwrap_or(c));
        KNOWN[page].get_or_init(|| Box::new(std::array::from_fn(work_out)))[place]
    }

    fn work_out(c: char) -> Self {
        let class = if is_in(GeneralCategoryGroup::Mark, c) {
            Class::Mark
        } else if is_in(GeneralCategoryGroup::Letter, c) || is_in(GeneralCategoryGroup::Number, c) {
            Class::Letter(spacing(c))
        } else {
            Class::Separator
        };
        // Korean vowels and finals, and half-width voicing signs, compose with what comes before.
        let composes = matches!(c, '\u{1160}'..='\u{11ff}' | '\u{d7b0}'..='\u{d7ff}' | '\u{ff9e}' | '\u{ff9f}');
        // The dictionaries of Thai and Lao have the vowel AM whole.
        let folded = if matches!(c, '\u{e33}' | '\u{eb3}') { Some(c) } else { fold(&c.to_string()).parse().ok() };
        let attaches = matches!(class, Class::Mark) || composes || is_invisible(c);
        Self { class, attaches, is_symbol: is_in(GeneralCategoryGroup::Symbol, c), folded }
    }
}

fn is_in(group: GeneralCategoryGroup, c: char) -> bool {
    group.contains(CodePointMapData::<GeneralCategory>::new().get(c))
}

/// The zero-width space is not, as it parts words.
fn is_invisible(c: char) -> bool {
    c != '\u{200b}' && CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
}

fn spacing(c: char) -> Spacing {
    use LineBreak as Break;
    match CodePointMapData::<LineBreak>::new().get(c) {
        _ if CodePointMapData::<Script>::new().get(c) == Script::Hangul => Spacing::Hangul,
        Break::Ideographic | Break::ConditionalJapaneseStarter | Break::Nonstarter | Break::ComplexContext => {
            Spacing::Unspaced
        }
        _ => Spacing::Spaced,
    }
}

/// Folds a character and those that attach to it. Folding case can bring out new accents.
fn fold(cluster: &str) -> String {
    let plain = without_accents(&CaseMapper::new().fold_string(&without_accents(cluster)));
    ComposingNormalizer::new_nfc().normalize(&plain).into_owned()
}

fn without_accents(text: &str) -> String {
    let (mut plain, mut drops_marks) = (String::new(), false);
    for c in DecomposingNormalizer::new_nfkd().normalize_iter(text.chars()).filter(|&c| !is_invisible(c)) {
        if !is_in(GeneralCategoryGroup::Mark, c) {
            let script = CodePointMapData::<Script>::new().get(c);
            drops_marks = script == Script::Latin || script == Script::Greek || c.is_ascii_digit();
        } else if drops_marks {
            continue;
        }
        // Strokes and ligatures that Unicode does not take apart.
        match c {
            'æ' => plain.push_str("ae"),
            'œ' => plain.push_str("oe"),
            'đ' => plain.push('d'),
            'ħ' => plain.push('h'),
            'ı' => plain.push('i'),
            'ł' => plain.push('l'),
            'ø' => plain.push('o'),
            'ŧ' => plain.push('t'),
            c => plain.push(c),
        }
    }
    plain
}
