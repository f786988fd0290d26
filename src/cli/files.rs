//! `concord load` and `concord export`.

use std::io::{BufWriter, Write, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use concord::api::ScanRequest;
use concord::{Client, ErrorKind, Format, NewTable, ReadOptions, Source};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::analyze::PARSER_HELP;
use super::output::{Output, rows_text};
use super::rows::Choice;
use super::schema::table_text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load CSV, TSV, JSON Lines or JSON arrays, plain or compressed, replacing rows by key
    Load(Load),
    /// Write a table's rows to a file that `load` reads
    Export(Export),
}

#[derive(clap::Args)]
pub struct Load {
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

#[derive(clap::Args)]
pub struct Export {
    table: String,
    /// Compressed if it ends in .gz, .zst or .xz; "-" is standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Otherwise that of the file's name, or jsonl
    #[arg(long)]
    format: Option<Format>,
    /// Replace the file if there is one
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    choice: Choice,
}

impl Command {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Load(load) => load.run(client, output).await,
            Self::Export(export) => export.run(client, output).await,
        }
    }
}

impl Load {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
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

        let bar = match sources.iter().map(Source::bytes).sum() {
            Some(bytes) => ProgressBar::new(bytes)
                .with_style(ProgressStyle::with_template("{wide_bar} {msg}, {bytes_per_sec}, {eta} left")?),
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

impl Export {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let request = self.choice.scan(client, &self.table).await?;
        let (path, format) = (&self.file, self.format.or(Format::of_path(&self.file)).unwrap_or(Format::Jsonl));
        if path == Path::new("-") {
            return match write(client, request, format, stdout()).await {
                // Whoever reads the output, such as `head`, has seen enough.
                Err(error) if error.to_string().contains("Broken pipe") => Ok(()),
                written => written.map(drop),
            };
        } else if path.exists() && !(self.force && path.is_file()) {
            bail!("{} exists; add --force to replace a file", path.display());
        }
        // The file gets its name only once it is whole.
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let unwritable = || format!("cannot write {}", path.display());
        let temporary = tempfile::Builder::new()
            .make_in(folder, |path| std::fs::File::create_new(path))
            .with_context(unwritable)?;
        let file = temporary.as_file().try_clone()?;
        let (file, rows) = match path.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => {
                let (packer, rows) =
                    write(client, request, format, flate2::write::GzEncoder::new(file, Default::default())).await?;
                (packer.finish(), rows)
            }
            Some("zst") => {
                let mut packer = zstd::Encoder::new(file, 0)?;
                packer.include_checksum(true)?;
                let (packer, rows) = write(client, request, format, packer).await?;
                (packer.finish(), rows)
            }
            Some("xz") => {
                let (packer, rows) = write(client, request, format, liblzma::write::XzEncoder::new(file, 1)).await?;
                (packer.finish(), rows)
            }
            _ => write(client, request, format, file).await.map(|(file, rows)| (Ok(file), rows))?,
        };
        file.and_then(|file| file.sync_all()).with_context(unwritable)?;
        if self.force { temporary.persist(path) } else { temporary.persist_noclobber(path) }
            .with_context(unwritable)?;
        output.print(json!({ "rows": rows }), || format!("exported {}", rows_text(rows)))
    }
}

async fn write<W: Write + Send + 'static>(
    client: &Client,
    request: ScanRequest,
    format: Format,
    output: W,
) -> Result<(W, u64)> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {pos} rows")?);
    let exported = client
        .export(request, format, BufWriter::with_capacity(256 << 10, output), |rows| bar.set_position(rows))
        .await;
    bar.finish_and_clear();
    let (buffered, rows) = exported?;
    Ok((buffered.into_inner().map_err(|error| error.into_error())?, rows))
}
