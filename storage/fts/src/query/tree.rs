//! What a query is made of: patterns that tokens fit, terms that rows have, and a tree of terms.

use std::fmt;
use std::sync::LazyLock;

use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder};
use smallvec::SmallVec;

/// Stands for one token, or for all of its expansions as if they were one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    Exact(Box<[u8]>),
    /// `stem` is what the parser makes of the prefix as a whole word, if that lacks the prefix.
    Prefix {
        start: Box<[u8]>,
        stem: Option<Box<[u8]>>,
    },
    Near {
        word: Box<[u8]>,
        edits: u8,
    },
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(token) => f.write_str(&String::from_utf8_lossy(token)),
            Self::Prefix { start, .. } => write!(f, "{}*", String::from_utf8_lossy(start)),
            Self::Near { word, edits } => write!(f, "{}~{edits}", String::from_utf8_lossy(word)),
        }
    }
}

/// A pattern with expansions, ready to be tried on tokens.
pub(crate) enum Expander {
    Prefix { start: Box<[u8]>, stem: Option<Box<[u8]>> },
    Near(DFA),
}

impl Expander {
    pub fn of(pattern: &Pattern) -> Option<Self> {
        // Swapping two neighbours is one edit.
        static BUILDERS: [LazyLock<LevenshteinAutomatonBuilder>; 2] = [
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(1, true)),
            LazyLock::new(|| LevenshteinAutomatonBuilder::new(2, true)),
        ];
        match pattern {
            Pattern::Exact(_) => None,
            Pattern::Prefix { start, stem } => Some(Self::Prefix { start: start.clone(), stem: stem.clone() }),
            Pattern::Near { word, edits } => {
                Some(Self::Near(BUILDERS[usize::from(*edits > 1)].build_dfa(&String::from_utf8_lossy(word))))
            }
        }
    }

    pub fn fits(&self, token: &[u8]) -> bool {
        match self {
            Self::Prefix { start, stem } => token.starts_with(start) || stem.as_deref() == Some(token),
            Self::Near(automaton) => matches!(automaton.eval(token), Distance::Exact(_)),
        }
    }
}

/// What is matched and scored as one: a pattern, or a phrase of exact ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub patterns: SmallVec<[usize; 2]>,
    pub slop: u32,
}

impl Term {
    /// Calls `visit(first position, last position)` for each place where the term starts in a
    /// column. `positions` gives those of the term's n-th pattern there.
    #[inline]
    pub fn for_each_occurrence<'p>(&self, positions: impl Fn(usize) -> &'p [u32], mut visit: impl FnMut(u32, u32)) {
        let mut later: SmallVec<[&[u32]; 8]> = (1..self.patterns.len()).map(&positions).collect();
        'starts: for &first in positions(0) {
            let mut last = first;
            for (rest, distance) in later.iter_mut().zip(1..) {
                *rest = &rest[rest.iter().take_while(|&&position| position <= last).count()..];
                let Some(&next) = rest.first() else { return };
                if next - first - distance > self.slop {
                    continue 'starts;
                }
                last = next;
            }
            visit(first, last);
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Term(usize),
    EveryRow,
    Group(Clauses),
}

/// `should` has only what decides a match, and so is empty where `at_least` is 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Clauses {
    pub must: Vec<Node>,
    pub should: Vec<Node>,
    pub must_not: Vec<Node>,
    pub at_least: usize,
}

impl Node {
    pub const NOTHING: Self =
        Self::Group(Clauses { must: Vec::new(), should: Vec::new(), must_not: Vec::new(), at_least: 1 });

    /// The simplest node for these clauses; `None` if there are none.
    pub fn of(mut clauses: Clauses) -> Option<Self> {
        let Clauses { must, should, must_not, at_least } = &mut clauses;
        if must.is_empty() && should.is_empty() {
            return (!must_not.is_empty()).then_some(Self::NOTHING);
        }
        *at_least = (*at_least).max(must.is_empty().into()).min(should.len());
        if *at_least == should.len() {
            must.append(should);
            *at_least = 0;
        } else if *at_least == 0 {
            should.clear();
        }
        if must.len() == 1 && should.is_empty() && must_not.is_empty() {
            must.pop()
        } else {
            Some(Self::Group(clauses))
        }
    }

    /// Whether a row with the terms that `has` accepts is a match. Unless `excludes`, the answer is
    /// whether one with some of them can be.
    pub fn holds(&self, has: &impl Fn(usize) -> bool, excludes: bool) -> bool {
        let holds = |node: &Node| node.holds(has, excludes);
        match self {
            Self::Term(term) => has(*term),
            Self::EveryRow => true,
            Self::Group(Clauses { must, should, must_not, at_least }) => {
                must.iter().all(holds)
                    && should.iter().filter(|node| holds(node)).take(*at_least).count() == *at_least
                    && !(excludes && must_not.iter().any(holds))
            }
        }
    }

    /// Whether every match plainly has this term.
    pub fn requires(&self, term: usize) -> bool {
        match self {
            Self::Term(own) => *own == term,
            Self::EveryRow => false,
            Self::Group(clauses) => clauses.must.iter().any(|node| node.requires(term)),
        }
    }

    /// Whether it only wants all of some terms, or any of those in `scoring`.
    pub fn is_flat(&self, scoring: &[usize]) -> bool {
        match self {
            Self::Term(_) => true,
            Self::EveryRow => false,
            Self::Group(Clauses { must_not, .. }) if !must_not.is_empty() => false,
            Self::Group(Clauses { must, at_least: 0, .. }) => must.iter().all(|node| matches!(node, Self::Term(_))),
            Self::Group(Clauses { must, should, at_least, .. }) => {
                must.is_empty() && *at_least == 1 && scoring.iter().all(|&term| should.contains(&Self::Term(term)))
            }
        }
    }
}
