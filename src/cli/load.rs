//! `concord load`.

use std::io::stdin;

use anyhow::{Result, bail};
use concord::{Client, ErrorKind, NewTable, ReadOptions, Source};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::analyze::PARSER_HELP;
use super::output::{Output, rows_text};
use super::progress::bounded_bar;
use super::schema::table_text;

#[derive(clap::Args)]
pub struct Arguments {
    table: String,
    /// "-" is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// If there is no such table, make it from the files, with an index over its text
    #[arg(long)]
    create: bool,
    /// The new table's key. Otherwise `id` if each row has its own, or else a new column `row_number`
    #[arg(long, requires = "create", value_delimiter = ',', value_name = "NAME[,…]")]
    key: Vec<String>,
    /// The new index's name
    #[arg(long, requires = "create", default_value = "content", value_name = "NAME")]
    index: String,
    #[arg(long, requires = "create", default_value = "standard", help = PARSER_HELP)]
    parser: String,
    #[command(flatten, next_help_heading = "Reading")]
    options: ReadOptions,
}

impl Arguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let Self { table, files, create, key, index, parser, options } = self;
        let open = |file: &String| {
            let source = if file == "-" { Source::stream("standard input", stdin()) } else { Source::file(file)? };
            anyhow::Ok(source.with_options(options.clone()))
        };
        let (mut sources, mut made) = (files.iter().map(open).collect::<Result<Vec<_>>>()?, None);
        match client.table(&table).await {
            Err(error) if error.kind() == ErrorKind::NotFound && create => {
                let schema;
                (schema, sources) = client.create_table_for(&table, sources, NewTable { key, index, parser }).await?;
                made = Some(schema);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{error}. Add --create to make it from the file")
            }
            found => drop(found?),
        }

        let bar = match sources.iter().map(Source::bytes).sum::<Option<u64>>() {
            Some(bytes) => bounded_bar(bytes)?,
            None => {
                ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {msg}, {bytes_per_sec}")?)
            }
        };
        let show = |done: concord::LoadProgress| {
            bar.set_message(format!("{} rows", done.rows));
            bar.set_position(done.bytes);
        };
        let loaded = client.load(&table, sources, show).await;
        bar.finish_and_clear();
        let rows = loaded?;
        let loaded = format!("loaded {} in {:.1} s", rows_text(rows), bar.elapsed().as_secs_f64());
        let Some(schema) = made else { return output.print(json!({ "rows": rows }), || loaded) };
        let index = schema.fulltext_indexes.first().map(|index| &index.name);
        output.print(json!({ "rows": rows, "created": { "table": table, "index": index } }), || {
            let next = index
                .map_or(String::new(), |index| format!("\nsearch them with: concord search {table} {index} WORDS"));
            format!("made {}\n{loaded}{next}", table_text(&schema))
        })
    }
}
