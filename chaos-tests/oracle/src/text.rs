//! The `standard` parser, as far as Latin, Greek and Chinese text needs it.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Each word's tokens: one for a run of letters and digits, and one for each character of a Chinese run.
pub fn words(text: &str) -> Vec<Vec<String>> {
    let plain: String = text.nfkd().filter(|&c| !is_combining_mark(c)).collect();
    let is_chinese = |c: &char| ('\u{4e00}'..='\u{9fff}').contains(c);
    let characters: Vec<char> = plain.to_lowercase().replace('ς', "σ").chars().collect();
    let runs =
        characters.split(|c| !c.is_alphanumeric()).flat_map(|run| run.chunk_by(|a, b| is_chinese(a) == is_chinese(b)));
    runs.map(
        |run| if is_chinese(&run[0]) { run.iter().map(char::to_string).collect() } else { vec![run.iter().collect()] },
    )
    .collect()
}
