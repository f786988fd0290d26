//! A mistake in a text that has syntax, with its place.

/// How many characters are quoted on each side of the mistake.
const CONTEXT_CHARS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}, at character {character}: {excerpt}")]
pub struct SyntaxError {
    pub problem: String,
    /// From 1.
    pub character: usize,
    excerpt: String,
}

impl SyntaxError {
    /// `rest` is the end of `text`, from the mistake on.
    pub fn new(text: &str, rest: &str, problem: impl Into<String>) -> Self {
        let before = text.strip_suffix(rest).unwrap_or(text);
        let passed = before.chars().count();
        let lead: String = before.chars().skip(passed.saturating_sub(CONTEXT_CHARS)).collect();
        let excerpt = format!("{}{lead}▶{rest:.CONTEXT_CHARS$}", if passed > CONTEXT_CHARS { "…" } else { "" });
        Self { problem: problem.into(), character: passed + 1, excerpt }
    }
}
