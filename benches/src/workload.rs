//! The corpus, the queries, and the oracle's answer to each.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use concord::api::MatchMode;
use concord_oracle::{Oracle, Question, tokens};
use serde::Deserialize;
use tempfile::TempDir;

pub const HITS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    OneWord,
    AnyWord,
    AllWords,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Self::OneWord, Self::AnyWord, Self::AllWords];

    pub fn mode(self) -> MatchMode {
        if self == Self::AllWords { MatchMode::All } else { MatchMode::Any }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["one word", "any word", "all words"][*self as usize])
    }
}

#[derive(Deserialize)]
pub struct Document {
    pub id: i64,
    pub title: Option<String>,
    pub body: Option<String>,
}

pub struct Query {
    pub kind: Kind,
    /// Tokens, with spaces between them.
    pub text: String,
    pub hits: Vec<(i64, f64)>,
    pub count: u64,
}

impl Query {
    pub fn check(&self, hits: &[(i64, f64)]) -> Result<()> {
        ensure!(hits == self.hits, "wrong answer to {} of \"{}\": {hits:?}, not {:?}", self.kind, self.text, self.hits);
        Ok(())
    }

    /// Peers cut words and score a little differently, so only the number of their hits is checked.
    pub fn check_peer(&self, peer: &str, hits: usize) -> Result<()> {
        ensure!(
            hits == HITS || self.count < 2 * HITS as u64,
            "{peer} found {hits} of {} rows for \"{}\"",
            self.count,
            self.text
        );
        Ok(())
    }
}

pub struct Workload {
    /// Uncompressed.
    pub corpus: PathBuf,
    pub rows: u64,
    /// Ascending.
    pub ids: Vec<i64>,
    pub queries: Vec<Query>,
    _folder: TempDir,
}

pub fn documents(corpus: &Path) -> Result<impl Iterator<Item = Result<(String, Document)>> + use<>> {
    let lines = BufReader::new(File::open(corpus).with_context(|| corpus.display().to_string())?).lines();
    Ok(lines.map(|line| {
        let line = line?;
        serde_json::from_str(&line)
            .map(|document| (line, document))
            .context("a row of the corpus needs id, title and body")
    }))
}

/// Each query's words as "any word" and as "all words", and each of its words alone.
fn read_queries(path: &Path) -> Result<BTreeSet<(Kind, String)>> {
    let mut queries = BTreeSet::new();
    for line in std::fs::read_to_string(path).with_context(|| path.display().to_string())?.lines() {
        let json: serde_json::Value = serde_json::from_str(line)?;
        let words = tokens(json["query"].as_str().context("a line of the query file has no \"query\"")?);
        queries.extend(words.iter().map(|word| (Kind::OneWord, word.clone())));
        if words.len() > 1 {
            queries.extend([Kind::AnyWord, Kind::AllWords].map(|kind| (kind, words.join(" "))));
        }
    }
    ensure!(queries.iter().any(|(kind, _)| *kind == Kind::AllWords), "the query file needs a query of several words");
    Ok(queries)
}

impl Workload {
    pub fn read(corpus: &Path, queries: &Path) -> Result<Self> {
        let (folder, mut corpus, texts) = (TempDir::new()?, corpus.to_owned(), read_queries(queries)?);
        if corpus.extension().is_some_and(|extension| extension == "xz") {
            let mut compressed = liblzma::read::XzDecoder::new_multi_decoder(
                File::open(&corpus).with_context(|| corpus.display().to_string())?,
            );
            corpus = folder.path().join("corpus.jsonl");
            io::copy(&mut compressed, &mut File::create(&corpus)?)?;
        }

        eprintln!("asking the oracle");
        let (mut oracle, mut ids) =
            (Oracle::for_tokens(texts.iter().flat_map(|(_, text)| tokens(text)).collect()), BTreeSet::new());
        for document in documents(&corpus)? {
            let (_, document) = document?;
            oracle.put(document.id, &[document.title.as_deref(), document.body.as_deref()]);
            ensure!(ids.insert(document.id), "the corpus has id {} twice", document.id);
        }
        let answer = |(kind, text): &(Kind, String)| {
            let mut hits =
                oracle.search(&Question { needs_all_words: *kind == Kind::AllWords, ..Question::any(text, &[0, 1]) });
            let count = hits.len() as u64;
            hits.truncate(HITS);
            hits.shrink_to_fit();
            Query { kind: *kind, text: text.clone(), hits, count }
        };
        let texts: Vec<_> = texts.into_iter().collect();
        let queries = std::thread::scope(|scope| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let shares: Vec<_> = (0..cores).map(|core| texts.iter().skip(core).step_by(cores)).collect();
            let threads: Vec<_> =
                shares.into_iter().map(|share| scope.spawn(|| share.map(answer).collect::<Vec<_>>())).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("the oracle panicked")).collect()
        });
        Ok(Self { corpus, rows: ids.len() as u64, ids: ids.into_iter().collect(), queries, _folder: folder })
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<&Query> {
        self.queries.iter().filter(|query| query.kind == kind).collect()
    }
}

/// Of the rounds' mean times, the middle one.
pub fn median(mut rounds: Vec<Duration>) -> Duration {
    rounds.sort_unstable();
    rounds.get(rounds.len() / 2).copied().unwrap_or_default()
}
