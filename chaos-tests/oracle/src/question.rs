//! What the oracle can be asked.

/// A search.
#[derive(Clone, Debug)]
pub struct Question {
    pub wish: Wish,
    /// Column numbers with their weights, in the index's order.
    pub columns: Vec<(usize, f64)>,
}

#[derive(Clone, Debug)]
pub enum Wish {
    /// At least so many different words, or all if there are fewer.
    Words {
        text: String,
        at_least: usize,
        typos: usize,
    },
    Phrase {
        text: String,
        slop: usize,
        typos: usize,
    },
    /// Every word, of which the last may go on.
    Prefix {
        text: String,
        typos: usize,
    },
    /// At least so many of the clauses that are `Should`.
    Group {
        clauses: Vec<(Need, Wish)>,
        at_least: usize,
    },
    EveryRow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Should,
    Must,
    MustNot,
}

impl Question {
    /// In these columns, at weight 1.
    pub fn new(wish: Wish, columns: &[usize]) -> Self {
        Self { wish, columns: columns.iter().map(|&column| (column, 1.0)).collect() }
    }

    pub fn words(text: &str, needs_all: bool, columns: &[usize]) -> Self {
        let at_least = if needs_all { usize::MAX } else { 1 };
        Self::new(Wish::Words { text: text.to_owned(), at_least, typos: 0 }, columns)
    }
}

/// What scores as one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Term {
    /// A word is a phrase of one token.
    Phrase(Vec<String>, usize),
    Prefix(String),
    Near(String, usize),
}

/// A wish in terms.
#[derive(PartialEq)]
pub(crate) enum Demand {
    Has(Term),
    Always,
    Clauses(Vec<(Need, Demand)>, usize),
}

impl Demand {
    /// `None` for a wish without words. Terms that score are added to `scoring`.
    pub fn of(wish: &Wish, cut: crate::Cut, scoring: &mut Vec<Term>) -> Option<Self> {
        let mut has = |term: Term| {
            scoring.push(term.clone());
            Self::Has(term)
        };
        let (words, typos, at_least) = match wish {
            Wish::EveryRow => return Some(Self::Always),
            Wish::Group { clauses, at_least } => {
                let clause = |(need, wish): &(Need, Wish)| {
                    let mut unscored = Vec::new();
                    Some((
                        *need,
                        Self::of(wish, cut, if *need == Need::MustNot { &mut unscored } else { &mut *scoring })?,
                    ))
                };
                let clauses: Vec<_> = clauses.iter().filter_map(clause).collect();
                return (!clauses.is_empty()).then_some(Self::Clauses(clauses, *at_least));
            }
            Wish::Phrase { text, slop, .. } if cut(text).concat().len() > 1 => {
                return Some(has(Term::Phrase(cut(text).concat(), *slop)));
            }
            Wish::Words { text, at_least, typos } => (cut(text), *typos, *at_least),
            Wish::Phrase { text, typos, .. } | Wish::Prefix { text, typos } => (cut(text), *typos, usize::MAX),
        };
        let mut clauses = Vec::new();
        for (word, number) in words.iter().zip(1..) {
            let edits = match word[0].chars().count() {
                3..=5 => typos.min(1),
                6..=40 => typos,
                _ => 0,
            };
            let demand = match &word[..] {
                [token] if number == words.len() && matches!(wish, Wish::Prefix { .. }) => {
                    has(Term::Prefix(token.clone()))
                }
                [token] if edits > 0 => {
                    has(Term::Phrase(word.clone(), 0));
                    has(Term::Near(token.clone(), edits))
                }
                _ => has(Term::Phrase(word.clone(), 0)),
            };
            if !clauses.iter().any(|(_, other)| *other == demand) {
                clauses.push((Need::Should, demand));
            }
        }
        (!clauses.is_empty()).then_some(Self::Clauses(clauses, at_least))
    }

    pub fn is_met(&self, has: &impl Fn(&Term) -> bool) -> bool {
        let (clauses, at_least) = match self {
            Self::Has(term) => return has(term),
            Self::Always => return true,
            Self::Clauses(clauses, at_least) => (clauses, *at_least),
        };
        let all = |need| clauses.iter().filter(move |(own, _)| *own == need);
        let met = |need| all(need).filter(|(_, demand)| demand.is_met(has)).count();
        met(Need::Must) == all(Need::Must).count()
            && met(Need::MustNot) == 0
            && met(Need::Should) >= at_least.min(all(Need::Should).count())
            && met(Need::Must) + met(Need::Should) > 0
    }

    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Has(term) => vec![term],
            Self::Always => Vec::new(),
            Self::Clauses(clauses, _) => clauses.iter().flat_map(|(_, demand)| demand.terms()).collect(),
        }
    }
}
