//! The right answer to a search, worked out as plainly as can be from the formula in
//! `docs/architecture.md`. It depends on no crate of Concord, so it shares none of its mistakes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

/// Runs of letters and digits, normalised and in lower case.
pub fn tokens(text: &str) -> Vec<String> {
    let normalised: String = if text.is_ascii() { text.to_owned() } else { text.nfkc().collect() };
    normalised.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty()).map(str::to_lowercase).collect()
}

/// A search.
#[derive(Clone, Debug)]
pub struct Question {
    pub text: String,
    pub needs_all_words: bool,
    /// Column numbers with their weights, in the index's order.
    pub columns: Vec<(usize, f64)>,
}

impl Question {
    /// Any of the words, in these columns at weight 1.
    pub fn any(text: &str, columns: &[usize]) -> Self {
        Self {
            text: text.to_owned(),
            needs_all_words: false,
            columns: columns.iter().map(|&column| (column, 1.0)).collect(),
        }
    }
}

/// A table's text. `K` must sort as the table's keys do.
#[derive(Clone)]
pub struct Oracle<K> {
    /// The tokens in each column of each row.
    lengths: BTreeMap<K, Vec<u32>>,
    /// For each token, its occurrences in each column of each row that has it.
    occurrences: HashMap<String, BTreeMap<K, Vec<u32>>>,
    vocabulary: Option<HashSet<String>>,
}

impl<K> Default for Oracle<K> {
    fn default() -> Self {
        Self { lengths: BTreeMap::new(), occurrences: HashMap::new(), vocabulary: None }
    }
}

impl<K: Ord + Clone> Oracle<K> {
    /// One that can be asked only about these tokens, and so can hold a large table.
    pub fn for_tokens(vocabulary: HashSet<String>) -> Self {
        Self { vocabulary: Some(vocabulary), ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.lengths.len()
    }

    pub fn put(&mut self, key: K, columns: &[Option<&str>]) {
        self.delete(&key);
        let mut lengths = Vec::new();
        for (column, text) in columns.iter().enumerate() {
            let tokens = tokens(text.unwrap_or_default());
            lengths.push(tokens.len() as u32);
            for token in
                tokens.into_iter().filter(|token| self.vocabulary.as_ref().is_none_or(|known| known.contains(token)))
            {
                self.occurrences
                    .entry(token)
                    .or_default()
                    .entry(key.clone())
                    .or_insert_with(|| vec![0; columns.len()])[column] += 1;
            }
        }
        self.lengths.insert(key, lengths);
    }

    pub fn delete(&mut self, key: &K) {
        if self.lengths.remove(key).is_some() {
            self.occurrences.values_mut().for_each(|rows| drop(rows.remove(key)));
        }
    }

    /// Every matching row with its score: best first, and equal ones in key order.
    pub fn search(&self, question: &Question) -> Vec<(K, f64)> {
        self.search_among(question, |_| true)
    }

    /// The same, as if the table had only the rows that `is_in` accepts.
    pub fn search_among(&self, question: &Question, is_in: impl Fn(&K) -> bool) -> Vec<(K, f64)> {
        let (k1, b) = (1.2, 0.75);
        let weighted = |counts: &[u32]| -> f64 {
            question.columns.iter().map(|&(column, weight)| weight * f64::from(counts[column])).sum()
        };
        let table = || self.lengths.iter().filter(|(key, _)| is_in(key));
        let n = table().count() as f64;
        let column_total = |column: usize| table().map(|(_, lengths)| u64::from(lengths[column])).sum::<u64>() as f64;
        let avg = question.columns.iter().map(|&(column, weight)| weight * column_total(column)).sum::<f64>() / n;

        let frequencies = |word: &String| -> BTreeMap<&K, f64> {
            let rows = self.occurrences.get(word).into_iter().flatten().filter(|(key, _)| is_in(key));
            rows.map(|(key, counts)| (key, weighted(counts))).filter(|(_, tf)| *tf > 0.0).collect()
        };
        let words: Vec<BTreeMap<&K, f64>> = tokens(&question.text).iter().map(frequencies).collect();
        let mut matching: BTreeSet<&K> = words.iter().flat_map(|rows| rows.keys().copied()).collect();
        matching.retain(|key| !question.needs_all_words || words.iter().all(|rows| rows.contains_key(key)));

        let mut hits = Vec::new();
        for key in matching {
            let (len, mut score) = (weighted(&self.lengths[key]), 0.0);
            for rows in &words {
                if let Some(tf) = rows.get(key) {
                    let df = rows.len() as f64;
                    let idf = libm::log(1.0 + (n - df + 0.5) / (df + 0.5));
                    score += idf * tf * (k1 + 1.0) / (tf + k1 * (1.0 - b + b * len / avg));
                }
            }
            hits.push((key.clone(), score));
        }
        hits.sort_by(|left, right| right.1.total_cmp(&left.1));
        hits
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
        let hits = oracle.search(&Question::any("copper kettle", &[0, 1]));
        let rounded: Vec<_> = hits.iter().map(|(key, score)| format!("{key} {score:.4}")).collect();
        assert_eq!(rounded, ["2 0.9400", "1 0.6463", "3 0.4700"]);
    }
}
