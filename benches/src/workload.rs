//! A data set: its rows, its queries and their right answers.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Result, ensure};
use concord_oracle::Oracle;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tempfile::NamedTempFile;

use crate::answers::{self, Run, on_all_cores};
use crate::documents::{self, Document};
use crate::features::{Known, Trial};
use crate::options::{Options, Part, Set};
use crate::queries::{Kind, Origin, Queries, Query};

const SMALL_ROWS: usize = 1000;
/// Features are timed on about this many of the queries, and writes on this many titles.
const SAMPLES: usize = 60;

/// The rows that have one title.
pub struct Article {
    pub title: String,
    pub ids: Vec<i64>,
}

/// Texts and queries, which sets that differ only in their ids share.
pub struct Corpus {
    /// In the order of the ids that they came with.
    rows: Vec<Document>,
    /// Only those that some part asks.
    pub queries: Vec<Query>,
    /// Other queries, without answers.
    pub warm_ups: Vec<Query>,
    /// The commonest word. Its answer ends a load.
    pub probe: Query,
    /// These two are for the first set's features.
    trials: Vec<Trial>,
    pub articles: Vec<Article>,
}

pub struct Workload {
    pub set: Set,
    pub corpus: Rc<Corpus>,
    /// Of the row at each place in the corpus.
    pub ids: Vec<i64>,
    /// The rows as JSON Lines.
    pub file: NamedTempFile,
}

fn spread<T>(all: &[T], count: usize) -> impl Iterator<Item = &T> {
    all.iter().step_by((all.len() / count).max(1)).take(count)
}

fn read_rows(set: Set, options: &Options, given: Option<&Corpus>) -> Result<Vec<Document>> {
    let read = || documents::read(&options.corpus)?.collect::<Result<Vec<_>>>();
    let mut rows = match (set, given) {
        (Set::Short, _) => documents::read_dictionaries(&options.dictionaries)?,
        (Set::Small, Some(given)) => spread(&given.rows, SMALL_ROWS).cloned().collect(),
        (Set::Small, None) => spread(&read()?, SMALL_ROWS).cloned().collect(),
        (Set::Wiki | Set::Shuffled, _) => read()?,
    };
    rows.sort_by_key(|row| row.id);
    ensure!(!rows.is_empty(), "the corpus is empty");
    ensure!(rows.is_sorted_by(|a, b| a.id < b.id), "the corpus has an id twice");
    Ok(rows)
}

fn ids_of(set: Set, rows: &[Document], seed: u64) -> Vec<i64> {
    let mut ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    if set == Set::Shuffled {
        ids.shuffle(&mut StdRng::seed_from_u64(seed));
    }
    ids
}

impl Corpus {
    fn new(set: Set, rows: Vec<Document>, options: &Options, parts: &[Part]) -> Result<Self> {
        let Queries { timed: mut queries, warm_ups, mut probe } =
            Queries::new(&options.queries, &rows, &mut StdRng::seed_from_u64(options.seed))?;
        let is_sampled = |query: &&Query| query.kind == Kind::AnyWord && query.origin == Origin::Published;
        let mut texts: Vec<_> = queries.iter().filter(is_sampled).map(|query| query.text.clone()).collect();
        texts.sort();
        queries.retain(|query| parts.iter().any(|part| part.asks(query.kind, query.origin)));

        let (ids, mut oracle) = (ids_of(set, &rows, options.seed), Oracle::cutting_with(answers::words));
        if parts != [Part::Etcd] {
            eprintln!("{}: asking the oracle {} queries", set.name(), queries.len() + 1);
            rows.iter().zip(&ids).for_each(|(row, &id)| oracle.put(id, &row.texts()));
            answers::ask(&oracle, &ids, queries.iter_mut().chain([&mut probe]).collect());
        }
        let (trials, articles) =
            if parts.contains(&Part::Features) { features(&oracle, &rows, &ids, &texts) } else { Default::default() };
        Ok(Self { rows, queries, warm_ups, probe, trials, articles })
    }

    /// In ascending order, in every set.
    pub fn id_at(&self, rank: usize) -> i64 {
        self.rows[rank].id
    }

    /// The trials of each feature.
    pub fn features(&self) -> Vec<Vec<&Trial>> {
        let mut features: Vec<Vec<&Trial>> = Vec::new();
        for trial in &self.trials {
            match features.iter_mut().find(|trials| trials[0].feature == trial.feature) {
                Some(trials) => trials.push(trial),
                None => features.push(vec![trial]),
            }
        }
        features
    }
}

fn features(oracle: &Oracle<i64>, rows: &[Document], ids: &[i64], texts: &[String]) -> (Vec<Trial>, Vec<Article>) {
    let titles: HashMap<i64, String> =
        rows.iter().zip(ids).filter_map(|(row, &id)| Some((id, row.title.clone()?))).collect();
    let ascending: Vec<i64> = rows.iter().map(|row| row.id).collect();
    let (known, sampled) = (Known { oracle, titles: &titles, ids: &ascending }, spread(texts, SAMPLES));
    let trials = on_all_cores(&sampled.collect::<Vec<_>>(), |text| known.trials(text));

    let chosen: BTreeSet<_> = spread(&ascending, SAMPLES).filter_map(|id| titles.get(id)).collect();
    let article = |title: &String| Article {
        title: title.clone(),
        ids: ascending.iter().copied().filter(|id| titles.get(id) == Some(title)).collect(),
    };
    (trials.into_iter().flatten().collect(), chosen.into_iter().map(article).collect())
}

impl Workload {
    pub fn new<'w>(
        set: Set,
        options: &Options,
        parts: &[Part],
        mut earlier: impl Iterator<Item = &'w Workload>,
    ) -> Result<Self> {
        eprintln!("{}: reading the rows", set.name());
        let is_given = |set| matches!(set, Set::Wiki | Set::Shuffled);
        let corpus = match earlier.find(|other| is_given(other.set)).map(|other| &other.corpus) {
            Some(given) if is_given(set) => given.clone(),
            given => Rc::new(Corpus::new(set, read_rows(set, options, given.map(Rc::as_ref))?, options, parts)?),
        };
        let ids = ids_of(set, &corpus.rows, options.seed);
        let file = documents::write(corpus.rows.iter().zip(&ids).map(|(row, &id)| Document { id, ..row.clone() }))?;
        Ok(Self { set, corpus, ids, file })
    }

    pub fn document(&self, place: usize) -> Document {
        Document { id: self.ids[place], ..self.corpus.rows[place].clone() }
    }

    /// The first `rows` in key order, `copies` times over, each time with higher ids.
    pub fn repeated(&self, rows: usize, copies: i64) -> impl Iterator<Item = Document> {
        let mut places: Vec<usize> = (0..self.ids.len()).collect();
        places.sort_by_key(|&place| self.ids[place]);
        let step = self.corpus.id_at(self.ids.len() - 1).wrapping_sub(self.corpus.id_at(0)).wrapping_add(1);
        (0..copies).flat_map(move |copy| (0..rows).map(move |rank| (copy, rank))).map(move |(copy, rank)| {
            let document = self.document(places[rank]);
            Document { id: document.id.wrapping_add(step.wrapping_mul(copy)), ..document }
        })
    }

    /// `runs` are those of `queries`, over and over.
    pub fn check(&self, queries: &[&Query], runs: &[Run]) -> Result<()> {
        answers::check(&self.ids, queries.iter().copied().cycle().zip(runs))
    }
}
