//! MySQL's boolean syntax: `+word -word "a phrase" pre* (group)`, and `"a phrase" @2` for slop.
//! An operator counts only at the start of a clause, so `e-mail` and `c++` are plain words.

use concord_codec::SyntaxError;
use concord_proto::v1::{Expression, Group, Match, Occur};

use super::DEPTH_MAX;

const QUOTES: [char; 3] = ['"', '“', '”'];

/// `typos` is for the plain words.
pub(super) fn parse(text: &str, typos: u32) -> Result<Group, SyntaxError> {
    let mut reader = Reader { text, rest: text, typos };
    let group = reader.group(1)?;
    if reader.rest.is_empty() { Ok(group) } else { reader.fail(reader.rest, "this `)` closes no `(`") }
}

struct Reader<'t> {
    text: &'t str,
    rest: &'t str,
    typos: u32,
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || c == '(' || c == ')' || QUOTES.contains(&c)
}

impl<'t> Reader<'t> {
    /// Reads up to a `)` or the end.
    fn group(&mut self, depth: usize) -> Result<Group, SyntaxError> {
        let mut group = Group::new();
        loop {
            self.rest = self.rest.trim_start();
            let start = self.rest;
            let occur = match start.chars().next() {
                None | Some(')') => return Ok(group),
                Some('+') => Occur::Must,
                Some('-') => Occur::MustNot,
                Some(_) => Occur::Should,
            };
            self.rest = &start[usize::from(occur != Occur::Should)..];
            if self.rest.chars().next().is_none_or(|next| next.is_whitespace() || "+-)".contains(next)) {
                return self.fail(start, "a word, phrase or group must come right after this operator");
            }
            group = group.with(occur, self.operand(depth)?);
        }
    }

    fn operand(&mut self, depth: usize) -> Result<Expression, SyntaxError> {
        let start = self.rest;
        if start.starts_with(['<', '>', '~']) {
            self.fail(start, "`<`, `>` and `~` are not supported; give columns weights, or exclude the word with `-`")
        } else if let Some(inside) = start.strip_prefix('(') {
            if depth == DEPTH_MAX {
                return self.fail(start, &format!("groups may be {DEPTH_MAX} levels deep, and this one is deeper"));
            }
            self.rest = inside;
            let group = self.group(depth + 1)?;
            let Some(rest) = self.rest.strip_prefix(')') else { return self.fail(start, "this `(` is never closed") };
            self.rest = rest;
            Ok(group.into())
        } else if let Some(inside) = start.strip_prefix(QUOTES) {
            let Some((phrase, rest)) = inside.split_once(QUOTES) else {
                return self.fail(start, "this quote is never closed");
            };
            self.rest = rest;
            Ok(Match::phrase(phrase).with_slop(self.slop()?).into())
        } else {
            let word = self.word();
            match word.strip_suffix('*') {
                Some(stem) if stem.trim_matches('*').is_empty() => self.fail(start, "`*` must end a word"),
                Some(stem) => Ok(Match::prefix(stem).into()),
                None => Ok(Match::phrase(word).with_typos(self.typos).into()),
            }
        }
    }

    fn slop(&mut self) -> Result<u32, SyntaxError> {
        let start = self.rest.trim_start();
        let Some(rest) = start.strip_prefix('@') else { return Ok(0) };
        self.rest = rest;
        self.word().parse().or_else(|_| self.fail(start, "a number of words must follow this `@`"))
    }

    fn word(&mut self) -> &'t str {
        let word;
        (word, self.rest) = self.rest.split_at(self.rest.find(ends_word).unwrap_or(self.rest.len()));
        word
    }

    fn fail<T>(&self, rest: &str, problem: &str) -> Result<T, SyntaxError> {
        Err(SyntaxError::new(self.text, rest, problem))
    }
}
