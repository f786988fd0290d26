//! The right answer to a search, worked out as plainly as can be from the formula in
//! `docs/architecture.md`. It depends on no crate of Concord, so it shares none of its mistakes.

mod question;
mod text;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::question::{Demand, Term};
pub use self::question::{Need, Question, Wish};
pub use self::text::words;

/// Cuts a text into words, each of one or more tokens.
pub type Cut = fn(&str) -> Vec<Vec<String>>;

/// A row as it once was written. Tokens are numbers.
#[derive(Clone)]
struct Version<K> {
    key: K,
    columns: Vec<Vec<u32>>,
}

/// A table's text. `K` must sort as the table's keys do.
#[derive(Clone)]
pub struct Oracle<K> {
    cut: Cut,
    /// `None` once it was replaced or deleted.
    versions: Vec<Option<Version<K>>>,
    current: BTreeMap<K, usize>,
    tokens: HashMap<String, u32>,
    /// For each token, the versions that have it. This only says where to look.
    seen_in: Vec<Vec<u32>>,
}

impl<K> Default for Oracle<K> {
    fn default() -> Self {
        Self::cutting_with(words)
    }
}

/// A term's weighted frequency in each version that has it.
type Frequencies = HashMap<usize, f64>;
type Counter = Box<dyn Fn(&[u32]) -> usize>;

impl<K> Oracle<K> {
    pub fn cutting_with(cut: Cut) -> Self {
        Self { cut, versions: Vec::new(), current: BTreeMap::new(), tokens: HashMap::new(), seen_in: Vec::new() }
    }
}

impl<K: Ord + Clone> Oracle<K> {
    pub fn rows(&self) -> usize {
        self.current.len()
    }

    pub fn put(&mut self, key: K, columns: &[Option<&str>]) {
        self.delete(&key);
        let version = self.versions.len();
        let mut number = |token: String| {
            let next = self.tokens.len() as u32;
            let number = *self.tokens.entry(token).or_insert(next);
            self.seen_in.resize(self.tokens.len(), Vec::new());
            let seen_in = &mut self.seen_in[number as usize];
            seen_in.extend((seen_in.last() != Some(&(version as u32))).then_some(version as u32));
            number
        };
        let cut =
            |text: &Option<&str>| (self.cut)(text.unwrap_or_default()).into_iter().flatten().map(&mut number).collect();
        self.versions.push(Some(Version { key: key.clone(), columns: columns.iter().map(cut).collect() }));
        self.current.insert(key, version);
    }

    pub fn delete(&mut self, key: &K) {
        if let Some(version) = self.current.remove(key) {
            self.versions[version] = None;
        }
    }

    /// Every matching row with its score: best first, and equal ones in key order.
    pub fn search(&self, question: &Question) -> Vec<(K, f64)> {
        self.search_among(question, |_| true)
    }

    /// The same, as if the table had only the rows that `is_in` accepts.
    pub fn search_among(&self, question: &Question, is_in: impl Fn(&K) -> bool) -> Vec<(K, f64)> {
        let (k1, b, mut scoring) = (1.2, 0.75, Vec::new());
        let Some(demand) = Demand::of(&question.wish, self.cut, &mut scoring) else { return Vec::new() };
        let row = |version: usize| self.versions[version].as_ref().filter(|row| is_in(&row.key));
        let table = || (0..self.versions.len()).filter_map(row);
        let n = table().count() as f64;
        let column_total = |column: usize| table().map(|row| row.columns[column].len()).sum::<usize>() as f64;
        let avg = question.columns.iter().map(|&(column, weight)| weight * column_total(column)).sum::<f64>() / n;
        let weighted = |row: &Version<K>, count: &dyn Fn(&[u32]) -> usize| -> f64 {
            question.columns.iter().map(|&(column, weight)| weight * count(&row.columns[column]) as f64).sum()
        };

        let frequencies = |term: &Term| -> Frequencies {
            let (versions, count) = self.counter(term);
            let counted = versions.into_iter().filter_map(|version| Some((version, weighted(row(version)?, &count))));
            counted.filter(|(_, tf)| *tf > 0.0).collect()
        };
        let mut found: Vec<(&Term, Frequencies)> = Vec::new();
        for term in demand.terms().into_iter().chain(&scoring) {
            if !found.iter().any(|(known, _)| *known == term) {
                found.push((term, frequencies(term)));
            }
        }
        let of =
            |term: &Term| found.iter().find(|(known, _)| *known == term).map(|(_, rows)| rows).expect("all are there");
        let idf = |rows: &Frequencies| libm::log(1.0 + (n - rows.len() as f64 + 0.5) / (rows.len() as f64 + 0.5));
        let weigh = |term: &Term| match term {
            Term::Phrase(tokens, _) if tokens.len() > 1 => {
                (of(term), tokens.iter().map(|token| idf(&frequencies(&Term::Phrase(vec![token.clone()], 0)))).sum())
            }
            _ => (of(term), idf(of(term))),
        };
        let scoring: Vec<(&Frequencies, f64)> = scoring.iter().map(weigh).collect();

        let mut candidates = vec![demand.is_met(&|_| false); self.versions.len()];
        found.iter().flat_map(|(_, rows)| rows.keys()).for_each(|&version| candidates[version] = true);
        let mut hits = Vec::new();
        for (version, row) in
            (0..candidates.len()).filter(|&version| candidates[version]).filter_map(|at| Some((at, row(at)?)))
        {
            if demand.is_met(&|term| of(term).contains_key(&version)) {
                let (len, mut score) = (weighted(row, &<[u32]>::len), 0.0);
                for (tf, idf) in scoring.iter().filter_map(|(rows, idf)| Some((rows.get(&version)?, idf))) {
                    score += idf * tf * (k1 + 1.0) / (tf + k1 * (1.0 - b + b * len / avg));
                }
                hits.push((row.key.clone(), score));
            }
        }
        hits.sort_by(|left, right| right.1.total_cmp(&left.1).then(left.0.cmp(&right.0)));
        hits
    }

    /// The versions that may have a term, and a count of its occurrences in a column.
    fn counter(&self, term: &Term) -> (Vec<usize>, Counter) {
        let versions = |token: &u32| self.seen_in[*token as usize].iter().map(|&version| version as usize);
        let fits: &dyn Fn(&str) -> bool = match term {
            Term::Prefix(start) => &move |token| token.starts_with(start),
            Term::Near(word, edits) => &move |token| {
                token.chars().count().abs_diff(word.chars().count()) <= *edits
                    && strsim::osa_distance(token, word) <= *edits
            },
            &Term::Phrase(ref tokens, slop) => {
                let phrase: Vec<u32> = tokens.iter().filter_map(|token| self.tokens.get(token).copied()).collect();
                let rarest =
                    phrase.iter().min_by_key(|token| versions(token).len()).filter(|_| phrase.len() == tokens.len());
                let versions = rarest.into_iter().flat_map(versions).collect();
                let starts = move |column: &[u32]| {
                    (0..column.len()).filter(|&at| starts_with(&column[at..], &phrase, slop)).count()
                };
                return (versions, Box::new(starts));
            }
        };
        let fitting: HashSet<u32> =
            self.tokens.iter().filter(|(token, _)| fits(token)).map(|(_, number)| *number).collect();
        let versions: HashSet<usize> = fitting.iter().flat_map(versions).collect();
        (
            versions.into_iter().collect(),
            Box::new(move |column| column.iter().filter(|token| fitting.contains(token)).count()),
        )
    }
}

/// Whether `tokens` starts with the phrase, with at most `slop` others in between.
#[inline]
fn starts_with(tokens: &[u32], phrase: &[u32], slop: usize) -> bool {
    tokens[0] == phrase[0] && {
        let mut rest = tokens.iter().take(phrase.len().saturating_add(slop));
        phrase.iter().all(|wanted| rest.any(|token| token == wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The scores were worked out apart from this code.
    #[test]
    fn gives_the_formulas_scores() {
        let mut oracle = Oracle::default();
        oracle.put(1, &[Some("copper wire"), Some("copper pipe")]);
        oracle.put(2, &[Some("copper kettle"), Some("spare lid")]);
        oracle.put(3, &[Some("kettle stand"), Some("steel base")]);
        let hits = oracle.search(&Question::words("copper kettle", false, &[0, 1]));
        let rounded: Vec<_> = hits.iter().map(|(key, score)| format!("{key} {score:.4}")).collect();
        assert_eq!(rounded, ["2 0.9400", "1 0.6463", "3 0.4700"]);
    }
}
