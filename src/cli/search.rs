//! `concord search`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write, stdin, stdout};

use anyhow::{Context, Result};
use concord::Client;
use concord::api::{CountBy, EveryRow, Highlight, MatchMode, ScanRequest, SearchColumn, SearchRequest, SortColumn};
use concord::json::Plain;
use futures::TryStreamExt;
use serde_json::json;

use super::choice::{Choice, Read};
use super::hits::{hits_text, response_text};
use super::output::Output;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Mode {
    /// Rows with at least one of the words
    #[default]
    Any = MatchMode::Any as isize,
    /// Rows with every word
    All = MatchMode::All as isize,
    /// Rows with the words in this order, in one column
    Phrase = MatchMode::Phrase as isize,
    /// Rows with every word, of which the last may go on
    Prefix = MatchMode::Prefix as isize,
    /// MySQL's syntax: +word -word "a phrase" pre* (group)
    Boolean = MatchMode::Boolean as isize,
}

#[derive(clap::Args)]
pub struct Arguments {
    table: String,
    index: String,
    /// Plain text, except in boolean mode. Without it, every row matches
    #[arg(required_unless_present_any = ["batch", "filter", "sort", "count_by", "all"], allow_hyphen_values = true)]
    text: Option<String>,
    /// Search for each line of a file ("-" is standard input), and print a line of JSON for each
    #[arg(long, conflicts_with_all = ["text", "after", "all"], value_name = "FILE")]
    batch: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// In mode any: how many different words a row needs
    #[arg(long, default_value_t = 0, hide_default_value = true, value_name = "WORDS")]
    at_least: u32,
    /// In mode phrase: how many other words may lie in between
    #[arg(long, default_value_t = 0, value_name = "WORDS")]
    slop: u32,
    /// Also find words that are up to 1 or 2 edits away
    #[arg(long, default_value_t = 0, value_name = "EDITS")]
    typos: u32,
    /// Search only these columns, each with its weight
    #[arg(long, value_delimiter = ',', value_name = "NAME[^WEIGHT][,…]")]
    columns: Vec<SearchColumn>,
    #[command(flatten)]
    choice: Choice,
    /// Order hits by these columns, and not by score
    #[arg(long, value_delimiter = ',', value_name = "NAME[:desc][,…]")]
    sort: Vec<SortColumn>,
    /// The most hits to print, up to 10000 [default: 10]
    #[arg(long)]
    limit: Option<u32>,
    /// Go on after the page that gave this cursor
    #[arg(long, allow_hyphen_values = true, value_name = "CURSOR")]
    after: Option<String>,
    /// Print every match, in key order or that of --sort; with --json, a hit on each line
    #[arg(long, conflicts_with_all = ["limit", "count", "count_by", "after"])]
    all: bool,
    /// Also count every matching row
    #[arg(long)]
    count: bool,
    /// Also count the matching rows by these columns, and print the 10 or N commonest values
    #[arg(long, value_delimiter = ',', value_name = "NAME[:N][,…]")]
    count_by: Vec<CountBy>,
    /// Print only these columns
    #[arg(long, value_delimiter = ',', value_name = "NAME[,…]")]
    select: Vec<String>,
    /// Print keys, and not rows
    #[arg(long)]
    keys_only: bool,
    /// Add a snippet of each column that matches
    #[arg(long)]
    highlight: bool,
    /// The most characters in a snippet; 0 is the whole text [default: 200]
    #[arg(long, requires = "highlight", value_name = "CHARACTERS")]
    snippet_length: Option<u32>,
    /// Say how each score came about
    #[arg(long)]
    explain: bool,
    /// Print matches in key order, without scores
    #[arg(long)]
    no_score: bool,
    #[arg(long, value_enum, default_value_t)]
    read: Read,
}

impl Arguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let ScanRequest { table, filter, within, .. } = self.choice.scan(client, &self.table).await?;
        let request = SearchRequest {
            expression: (self.text.is_none() && self.batch.is_none()).then(|| EveryRow {}.into()),
            text: self.text.unwrap_or_default(),
            mode: self.mode as i32,
            after: self.after.unwrap_or_default(),
            highlight: self.highlight.then_some(Highlight { columns: Vec::new(), length: self.snippet_length }),
            read: self.read.into(),
            table,
            filter,
            within,
            index: self.index,
            at_least: self.at_least,
            slop: self.slop,
            typos: self.typos,
            columns: self.columns,
            sort: self.sort,
            limit: self.limit,
            count: self.count,
            count_by: self.count_by,
            select: self.select,
            keys_only: self.keys_only,
            explain: self.explain,
            no_score: self.no_score,
        };
        if self.all {
            return print_all(client, output, request).await;
        }
        let Some(file) = self.batch else {
            let response = client.search(request).await?;
            return output.print(Plain(&response), || response_text(&response));
        };
        let lines: Box<dyn BufRead> = match &file[..] {
            "-" => Box::new(stdin().lock()),
            path => Box::new(BufReader::new(File::open(path).with_context(|| format!("cannot read {path}"))?)),
        };
        for (line, number) in lines.lines().zip(1..) {
            let search = async { anyhow::Ok(client.search(SearchRequest { text: line?, ..request.clone() }).await?) };
            let response = search.await.with_context(|| format!("{file}, line {number}"))?;
            Output { json: true }.print(Plain(&response), String::new)?;
        }
        Ok(())
    }
}

async fn print_all(client: &Client, output: Output, request: SearchRequest) -> Result<()> {
    let mut pages = client.search_all(request);
    while let Some(page) = pages.try_next().await? {
        let lines =
            || page.hits.iter().map(|hit| json!(Plain(hit)).to_string()).reduce(|lines, line| lines + "\n" + &line);
        if let Some(text) = if output.json { lines() } else { hits_text(&page.hits) } {
            writeln!(stdout(), "{text}")?;
        }
    }
    Ok(())
}
