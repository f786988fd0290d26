//! How well hits are ranked, as nDCG@10 on a collection with judgments.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use concord::api::SearchRequest;
use concord::{Client, NewTable, Source};
use serde::Deserialize;

use crate::Bench;
use crate::options::Options;
use crate::queries::HITS;
use crate::report::{CONCORD, Work};

/// Both systems rank with each of these weights of the title.
pub const TITLE_WEIGHTS: [u32; 4] = [1, 2, 3, 5];

/// One way to ask, and how well it ranks.
pub struct Ranking {
    pub form: &'static str,
    pub title_weight: u32,
    pub ndcg: f64,
}

#[derive(Deserialize)]
struct Topic {
    id: i64,
    text: String,
}

pub struct Judged {
    pub rows: PathBuf,
    topics: Vec<Topic>,
    /// By topic, and then by row.
    grades: HashMap<i64, HashMap<i64, f64>>,
}

fn gain(grades: impl Iterator<Item = f64>) -> f64 {
    grades.take(HITS).zip(2..).map(|(grade, place)| grade / f64::from(place).log2()).sum()
}

impl Judged {
    /// Reads `STEM.jsonl`, `STEM.queries.jsonl` and `STEM.qrels.tsv`, if the first is there.
    pub fn read(options: &Options) -> Result<Option<Self>> {
        let stem = options.judged.clone().unwrap_or(options.corpus.with_file_name("cranfield"));
        let rows = stem.with_extension("jsonl");
        if !rows.exists() {
            return Ok(None);
        }
        let read = |extension| std::fs::read_to_string(stem.with_extension(extension)).context(extension);
        let topics = read("queries.jsonl")?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        let mut grades: HashMap<_, HashMap<_, _>> = HashMap::new();
        for line in read("qrels.tsv")?.lines() {
            let numbers = line.split_whitespace().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
            let [topic, row, grade] = numbers.try_into().ok().context("a judgment is a query, a row and a grade")?;
            grades.entry(topic).or_default().insert(row, grade as f64);
        }
        Ok(Some(Self { rows, topics, grades }))
    }

    pub fn queries(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(|topic| &topic.text[..])
    }

    /// The mean over the queries, given the ids that each found.
    pub fn ndcg(&self, found: &[Vec<i64>]) -> f64 {
        let of_topic = |(topic, found): (&Topic, &Vec<i64>)| {
            let grades = self.grades.get(&topic.id)?;
            let mut ideal: Vec<f64> = grades.values().copied().collect();
            ideal.sort_by(|a, b| b.total_cmp(a));
            Some(gain(found.iter().map(|id| grades.get(id).copied().unwrap_or(0.0))) / gain(ideal.into_iter()))
                .filter(|ndcg| ndcg.is_finite())
        };
        let all: Vec<f64> = self.topics.iter().zip(found).filter_map(of_topic).collect();
        all.iter().sum::<f64>() / all.len() as f64
    }
}

pub async fn measure(client: &Client, bench: &Bench<'_>) -> Result<()> {
    let Some(judged) = Judged::read(bench.options)? else {
        bench.report.cost("nDCG@10 with `english`", "skipped: no judgments".to_owned());
        return Ok(());
    };
    let new = NewTable { parser: "english".to_owned(), ..NewTable::default() };
    let (_, sources) = client.create_table_for("judged", vec![Source::file(&judged.rows)?], new).await?;
    client.load("judged", sources, |_| {}).await?;
    let mut rankings = Vec::new();
    for title_weight in TITLE_WEIGHTS {
        let mut found = Vec::new();
        for text in judged.queries() {
            let request = SearchRequest::new("judged", "content", text).with_column("title", title_weight.into());
            let hits = client.search(request.with_column("body", 1.0)).await?.hits;
            found.push(hits.iter().filter_map(|hit| hit.key.as_ref()?.values.first()?.as_int()).collect());
        }
        rankings.push(Ranking { form: "BM25F", title_weight, ndcg: judged.ndcg(&found) });
    }
    record(bench, CONCORD, &rankings);
    Ok(client.drop_table("judged").await?)
}

/// `combined_fields` is OpenSearch's BM25F, so that row compares the analyzers alone. `most_fields`
/// adds a score for each column, which favours titles as a weight does.
pub fn record(bench: &Bench<'_>, who: &str, rankings: &[Ranking]) {
    let row = |name: &str, target: Option<f64>, wanted: fn(&Ranking) -> bool| {
        let best = rankings.iter().filter(|ranking| wanted(ranking)).max_by(|a, b| a.ndcg.total_cmp(&b.ndcg));
        if let Some(Ranking { form, title_weight, ndcg }) = best {
            let (work, shown) =
                (format!("nDCG@10 with `english`, {name}"), format!("{who}, {form}, title^{title_weight}: {ndcg:.4}"));
            bench.report.record_as(who == CONCORD, Work(&work, target), shown, ndcg.recip());
        }
    };
    row("the same formula, no weights", Some(1.0), |ranking| {
        ranking.title_weight == 1 && matches!(ranking.form, "BM25F" | "combined_fields")
    });
    row("any form, no weights", None, |ranking| ranking.title_weight == 1);
    row("each at its best", Some(1.0), |_| true);
}
