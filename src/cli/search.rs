//! `concord search`.

use std::fs::File;
use std::io::{BufRead, BufReader, stdin};

use anyhow::{Context, Result};
use concord::api::{Hit, MatchMode, ReadMode, SearchColumn, SearchRequest, SearchResponse};
use concord::{Client, json};
use serde_json::{Map, Value as Json};

use super::output::{Output, cells, column_names, plain, table};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Read {
    /// See every write that was acknowledged before
    #[default]
    Linearizable,
    /// Ask one replica only; may be stale
    Local,
}

impl From<Read> for i32 {
    fn from(read: Read) -> i32 {
        match read {
            Read::Linearizable => ReadMode::Linearizable.into(),
            Read::Local => ReadMode::Local.into(),
        }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Mode {
    /// Rows with at least one of the words
    #[default]
    Any,
    /// Rows with every word
    All,
}

#[derive(clap::Args)]
pub struct Arguments {
    table: String,
    index: String,
    /// Plain text: no character is syntax
    #[arg(required_unless_present = "batch", allow_hyphen_values = true)]
    text: Option<String>,
    /// Search for each line of a file ("-" is standard input), and print a line of JSON for each
    #[arg(long, conflicts_with = "text", value_name = "FILE")]
    batch: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// The most hits to print, up to 10000
    #[arg(long, default_value_t = 10)]
    limit: u32,
    /// Also count every matching row
    #[arg(long)]
    count: bool,
    /// Search only these columns, each with its weight
    #[arg(long, value_delimiter = ',', value_name = "NAME[^WEIGHT][,…]", value_parser = weighted)]
    columns: Vec<SearchColumn>,
    /// Print matches in key order, without scores
    #[arg(long)]
    no_score: bool,
    /// Print keys, and not rows
    #[arg(long)]
    keys_only: bool,
    /// Search only the rows with this value in a sharding column
    #[arg(long, value_name = "COLUMN=VALUE")]
    within: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    read: Read,
}

fn weighted(text: &str) -> Result<SearchColumn> {
    let (name, weight) = text.split_once('^').map_or((text, None), |(name, weight)| (name, Some(weight)));
    Ok(SearchColumn {
        name: name.trim().to_owned(),
        weight: weight.map(str::parse).transpose().context("a weight is a number, as in title^2")?,
    })
}

impl Arguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let mode = if let Mode::All = self.mode { MatchMode::All } else { MatchMode::Any };
        let mut request = SearchRequest::new(self.table, self.index, self.text.unwrap_or_default())
            .with_mode(mode)
            .with_limit(self.limit);
        (request.count, request.no_score, request.keys_only) = (self.count, self.no_score, self.keys_only);
        (request.columns, request.read) = (self.columns, self.read.into());
        if !self.within.is_empty() {
            let schema = client.table(&request.table).await?;
            for pair in &self.within {
                let (name, value) = pair.split_once('=').context("--within takes COLUMN=VALUE, such as tenant=acme")?;
                let column = schema.column(name)?;
                request = request.with_shard_value(&column.name, json::parse_bare(column, value));
            }
        }

        let Some(file) = self.batch else {
            let response = client.search(request).await?;
            return output.print(response_json(&response), || response_text(&response));
        };
        let lines: Box<dyn BufRead> = match &file[..] {
            "-" => Box::new(stdin().lock()),
            path => Box::new(BufReader::new(File::open(path).with_context(|| format!("cannot read {path}"))?)),
        };
        for (line, number) in lines.lines().zip(1..) {
            let search = async { anyhow::Ok(client.search(SearchRequest { text: line?, ..request.clone() }).await?) };
            let response = search.await.with_context(|| format!("{file}, line {number}"))?;
            Output { json: true }.print(response_json(&response), String::new)?;
        }
        Ok(())
    }
}

fn key_json(hit: &Hit) -> Json {
    hit.key.as_ref().map_or(Json::Null, json::from_key)
}

fn object<const N: usize>(members: [(&str, Option<Json>); N]) -> Json {
    members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect::<Map<_, _>>().into()
}

fn response_json(response: &SearchResponse) -> Json {
    let hit = |hit: &Hit| {
        object([
            ("key", Some(key_json(hit))),
            ("score", hit.score.map(Json::from)),
            ("row", hit.row.as_ref().map(json::from_row)),
        ])
    };
    let hits = response.hits.iter().map(hit).collect();
    object([
        ("hits", Some(hits)),
        ("total", response.total.map(Json::from)),
        ("took_us", Some(response.took_us.into())),
    ])
}

pub fn response_text(response: &SearchResponse) -> String {
    let shown = response.hits.len();
    let of = response.total.map_or(String::new(), |total| format!(" of {total}"));
    let summary = format!(
        "{shown}{of} hit{} in {:.1} ms",
        if response.total.unwrap_or(shown as u64) == 1 { "" } else { "s" },
        response.took_us as f64 / 1000.0
    );
    let Some(first) = response.hits.first() else { return summary };
    let names: Vec<String> =
        first.row.as_ref().map_or_else(|| vec!["key".to_owned()], |row| column_names(row).collect());
    let row = |hit: &Hit| {
        let values: Vec<String> =
            hit.row.as_ref().map_or_else(|| vec![plain(&key_json(hit))], |row| cells(row).collect());
        hit.score.map(|score| format!("{score:.4}")).into_iter().chain(values).collect()
    };
    format!(
        "{}\n{summary}",
        table(first.score.map(|_| "score".to_owned()).into_iter().chain(names), response.hits.iter().map(row))
    )
}
