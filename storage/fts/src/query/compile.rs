//! From an expression to terms and their tree, by one parser's rules.

use std::hash::Hash;
use std::ops::{Range, RangeInclusive};

use concord_proto::v1::expression::Kind;
use concord_proto::v1::{Expression, Group, Match, MatchMode, Occur};
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use super::tree::{Clauses, Node, Pattern, Term};
use super::{DEPTH_MAX, DISTINCT_TERMS_MAX, at_most, boolean};
use crate::analysis::{TOKEN_START_BYTES, is_stop_word};
use crate::{Parser, QueryError};

const TOKENS_MAX: usize = 4096;
const EXPANDING_MAX: usize = 64;
const TYPOS_MAX: usize = 2;
/// By characters. A shorter word is one edit from too many others.
const ONE_TYPO: RangeInclusive<usize> = 3..=5;
const TWO_TYPOS: RangeInclusive<usize> = 6..=40;

/// Distinct things, numbered in order of first appearance.
struct Numbered<T> {
    items: Vec<T>,
    /// Made once there are too many to look through.
    numbers: HashMap<T, usize, FixedState>,
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    const FEW: usize = 16;

    fn new() -> Self {
        Self { items: Vec::new(), numbers: HashMap::default() }
    }

    fn number(&mut self, item: T) -> usize {
        let known = self.items.iter().take(Self::FEW).position(|other| *other == item);
        known.or_else(|| self.numbers.get(&item).copied()).unwrap_or_else(|| {
            if self.items.len() >= Self::FEW {
                self.numbers.insert(item.clone(), self.items.len());
            }
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

/// Tokens that must lie side by side.
struct Word {
    tokens: SmallVec<[Box<[u8]>; 1]>,
    source: Range<usize>,
}

/// The parts of a `Match`, so that a request's own text need not be copied into one.
#[derive(Clone, Copy)]
pub(super) struct Words<'t> {
    pub text: &'t str,
    pub mode: i32,
    pub at_least: u32,
    pub slop: u32,
    pub typos: u32,
}

impl Words<'_> {
    pub fn check(&self) -> Result<MatchMode, QueryError> {
        let mode = MatchMode::try_from(self.mode).map_err(|_| QueryError::UnsupportedMode(self.mode))?;
        at_most("typos", self.typos as usize, TYPOS_MAX)?;
        match mode {
            _ if self.at_least > 0 && mode != MatchMode::Any => Err(QueryError::OnlyInMode("at least", "any")),
            _ if self.slop > 0 && mode != MatchMode::Phrase => Err(QueryError::OnlyInMode("slop", "phrase")),
            _ => Ok(mode),
        }
    }
}

impl<'t> From<&'t Match> for Words<'t> {
    fn from(Match { text, mode, at_least, slop, typos }: &'t Match) -> Self {
        Self { text, mode: *mode, at_least: *at_least, slop: *slop, typos: *typos }
    }
}

pub(super) struct Compiled {
    pub patterns: Vec<Pattern>,
    pub terms: Vec<Term>,
    pub scoring: Vec<usize>,
    pub tree: Node,
}

pub(super) struct Compiler {
    parser: Parser,
    patterns: Numbered<Pattern>,
    terms: Numbered<Term>,
    scoring: Vec<usize>,
    tokens: usize,
}

/// `None` stands for a clause without words.
type Compiling = Result<Option<Node>, QueryError>;

impl Compiler {
    pub fn new(parser: Parser) -> Self {
        Self { parser, patterns: Numbered::new(), terms: Numbered::new(), scoring: Vec::new(), tokens: 0 }
    }

    pub fn finish(self, tree: Option<Node>) -> Result<Compiled, QueryError> {
        let (patterns, terms) = (self.patterns.items, self.terms.items);
        at_most("different words", patterns.len().max(terms.len()), DISTINCT_TERMS_MAX)?;
        let expanding = patterns.iter().filter(|pattern| !matches!(pattern, Pattern::Exact(_))).count();
        at_most("prefixes and words with typos", expanding, EXPANDING_MAX)?;
        Ok(Compiled { patterns, terms, scoring: self.scoring, tree: tree.unwrap_or(Node::NOTHING) })
    }

    /// `depth` counts the groups around it.
    pub fn expression(&mut self, expression: Option<&Expression>, depth: usize) -> Compiling {
        match expression.and_then(|expression| expression.kind.as_ref()).ok_or(QueryError::EmptyExpression)? {
            Kind::Match(words) => self.words(words.into(), depth),
            Kind::Group(group) => self.group(group, depth + 1),
            Kind::EveryRow(_) => Ok(Some(Node::EveryRow)),
        }
    }

    fn group(&mut self, group: &Group, depth: usize) -> Compiling {
        at_most("levels of groups", depth, DEPTH_MAX)?;
        let mut clauses = Clauses { at_least: group.at_least as usize, ..Clauses::default() };
        for clause in &group.clauses {
            let scoring = self.scoring.len();
            let node = self.expression(clause.expression.as_ref(), depth)?;
            match Occur::try_from(clause.occur).map_err(|_| QueryError::EmptyExpression)? {
                Occur::Must => clauses.must.extend(node),
                Occur::Should => clauses.should.extend(node),
                Occur::MustNot => {
                    self.scoring.truncate(scoring);
                    clauses.must_not.extend(node);
                }
            }
        }
        Ok(Node::of(clauses))
    }

    pub fn words(&mut self, request: Words, depth: usize) -> Compiling {
        let (mode, text) = (request.check()?, request.text);
        if mode == MatchMode::Boolean {
            return self.group(&boolean::parse(text, request.typos)?, depth + 1);
        }
        let mut words = self.cut(text)?;
        if mode == MatchMode::Phrase && words.iter().map(|word| word.tokens.len()).sum::<usize>() > 1 {
            return Ok(Some(self.phrase(words.into_iter().flat_map(|word| word.tokens), request.slop)));
        }
        let open = words.pop_if(|_| mode == MatchMode::Prefix);
        let is_telling = |word: &Word| !is_stop_word(&text[word.source.clone()]);
        if self.parser == Parser::English && (open.is_some() || words.iter().any(is_telling)) {
            words.retain(is_telling);
        }

        let mut nodes = Vec::with_capacity(words.len() + 1);
        let mut add = |node: Node| nodes.extend((!nodes.contains(&node)).then_some(node));
        words.into_iter().for_each(|word| add(self.word(word, request.typos)));
        open.map(|word| self.open_word(word, text)).transpose()?.into_iter().for_each(add);
        Ok(Node::of(match mode {
            MatchMode::Any => Clauses { should: nodes, at_least: request.at_least as usize, ..Clauses::default() },
            _ => Clauses { must: nodes, ..Clauses::default() },
        }))
    }

    fn cut(&mut self, text: &str) -> Result<Vec<Word>, QueryError> {
        let mut words: Vec<Word> = Vec::new();
        self.parser.analyze(text, |token| {
            self.tokens += 1;
            match words.last_mut().filter(|_| token.joined) {
                Some(word) => word.tokens.push(token.text.into()),
                None => words.push(Word { tokens: smallvec![token.text.into()], source: token.source }),
            }
        });
        at_most("words", self.tokens, TOKENS_MAX).map(|()| words)
    }

    fn word(&mut self, Word { mut tokens, .. }: Word, typos: u32) -> Node {
        let Some(token) = (tokens.len() == 1).then(|| tokens.remove(0)) else { return self.phrase(tokens, 0) };
        let characters = String::from_utf8_lossy(&token).chars().count();
        if let Parser::Ngram(size) = self.parser {
            let is_short = characters < size.into();
            return self.single(if is_short {
                Pattern::Prefix { start: token, stem: None }
            } else {
                Pattern::Exact(token)
            });
        }
        let edits =
            (u8::from(ONE_TYPO.contains(&characters)) + 2 * u8::from(TWO_TYPOS.contains(&characters))).min(typos as u8);
        if edits == 0 {
            return self.single(Pattern::Exact(token));
        }
        // The word itself scores too, which puts it ahead of its misspellings.
        self.single(Pattern::Exact(token.clone()));
        self.single(Pattern::Near { word: token, edits })
    }

    /// A word that may go on. One of several tokens is found inside longer words anyway.
    fn open_word(&mut self, word: Word, text: &str) -> Result<Node, QueryError> {
        let [token] = &word.tokens[..] else { return Ok(self.phrase(word.tokens, 0)) };
        let mut start = token.clone();
        if self.parser == Parser::English {
            Parser::Standard.tokenize(&text[word.source], |unstemmed| start = unstemmed.into());
        }
        at_most("bytes in a prefix", start.len(), TOKEN_START_BYTES)?;
        let stem = (!token.starts_with(&start)).then(|| token.clone());
        Ok(self.single(Pattern::Prefix { start, stem }))
    }

    fn single(&mut self, pattern: Pattern) -> Node {
        let patterns = smallvec![self.patterns.number(pattern)];
        self.term(Term { patterns, slop: 0 })
    }

    fn phrase(&mut self, tokens: impl IntoIterator<Item = Box<[u8]>>, slop: u32) -> Node {
        let patterns = tokens.into_iter().map(|token| self.patterns.number(Pattern::Exact(token))).collect();
        self.term(Term { patterns, slop })
    }

    fn term(&mut self, term: Term) -> Node {
        let number = self.terms.number(term);
        self.scoring.push(number);
        Node::Term(number)
    }
}
