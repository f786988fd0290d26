//! `concord export`.

use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use concord::api::ScanRequest;
use concord::{Client, Format};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::choice::Choice;
use super::output::{Output, rows_text};

#[derive(clap::Args)]
pub struct Arguments {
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

impl Arguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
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
