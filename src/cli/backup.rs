//! `concord backup` and `concord restore`.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use concord::Client;
use concord::backup::{Backup, BackupOptions, BackupState, Progress, Repository, RestoreOptions, Retention};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value as Json, json};

use super::output::{Output, list, printable, rows_text, size, table};
use super::progress::bounded_style;

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// A folder on this machine, or s3://BUCKET/FOLDER
    #[arg(required = true, value_name = "DEST")]
    destination: Option<String>,
    /// Write every object anew, also those that DEST has
    #[arg(long)]
    full: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the backups; needs no cluster
    List {
        #[arg(value_name = "DEST")]
        location: String,
    },
    /// Read all of a backup, and check it; needs no cluster
    Verify {
        #[arg(value_name = "DEST")]
        location: String,
        /// Which one [default: the newest]
        #[arg(long, value_name = "ID")]
        backup: Option<String>,
    },
    /// Remove backups, and what only they need; needs no cluster
    Prune {
        #[arg(value_name = "DEST")]
        location: String,
        /// Remove all but the newest N
        #[arg(long, value_name = "N", required_unless_present = "backup", conflicts_with = "backup")]
        keep: Option<usize>,
        /// Remove these
        #[arg(long, value_name = "ID[,…]", value_delimiter = ',')]
        backup: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct RestoreArguments {
    /// A folder on this machine, or s3://BUCKET/FOLDER
    source: String,
    /// Which backup [default: the newest]
    #[arg(long, value_name = "ID")]
    backup: Option<String>,
    /// Only this table
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// A new name for that table
    #[arg(long = "as", value_name = "NEW_NAME", requires = "table")]
    rename: Option<String>,
}

impl Arguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        if let Some(command) = self.command {
            if self.destination.is_some() || self.full {
                bail!("give either a destination or a subcommand, with its flags after it");
            }
            return command.run(output).await;
        }
        let (began, destination) = (Instant::now(), self.destination.context("give a destination")?);
        let (repository, options) = (Repository::create(&destination)?, BackupOptions { full: self.full });
        let taken = client.backup(&repository, &options, progress_bar()?).await?;
        let mut json = backup_json(&taken.backup);
        json["new_objects"] = taken.new_objects.into();
        json["new_bytes"] = taken.new_bytes.into();
        output.print(json, || {
            let (what, seconds) = (contents(&taken.backup), began.elapsed().as_secs_f64());
            format!("backup {} has {what}; it added {} in {seconds:.1} s", taken.backup.id, size(taken.new_bytes))
        })
    }
}

impl Command {
    async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::List { location } => {
                let backups = Repository::open(&location)?.list().await?;
                let header = ["backup", "state", "tables", "rows", "size"];
                output.print(backups.iter().map(backup_json).collect::<Vec<_>>(), || {
                    table(header, backups.iter().map(line))
                })
            }
            Self::Verify { location, backup } => {
                let backup = Repository::open(&location)?.verify(backup.as_deref(), progress_bar()?).await?;
                output.print(backup_json(&backup), || format!("backup {} is sound: {}", backup.id, contents(&backup)))
            }
            Self::Prune { location, keep, backup } => {
                let retention = keep.map_or(Retention::AllBut(backup), Retention::Newest);
                let pruned = Repository::open(&location)?.prune(&retention).await?;
                let json = json!({
                    "removed": pruned.backups, "objects": pruned.objects, "bytes": pruned.bytes, "running": pruned.running,
                });
                output.print(json, || {
                    let removed =
                        if pruned.backups.is_empty() { "no backup".to_owned() } else { list(&pruned.backups) };
                    match &pruned.running {
                        Some(id) => format!("removed {removed}; backup {id} is running, so prune again to free space"),
                        None => format!("removed {removed}, and freed {}", size(pruned.bytes)),
                    }
                })
            }
        }
    }
}

impl RestoreArguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let (Self { source, backup, table, rename }, began) = (self, Instant::now());
        let (repository, options) = (Repository::open(&source)?, RestoreOptions { backup, table, rename });
        let restored = client.restore(&repository, &options, progress_bar()?).await?;
        output.print(backup_json(&restored), || {
            let (what, seconds) = (contents(&restored), began.elapsed().as_secs_f64());
            format!("restored {what} from backup {} in {seconds:.1} s", restored.id)
        })
    }
}

/// Shows progress until it is dropped.
fn progress_bar() -> Result<impl Fn(Progress) + Sync> {
    let open_ended = ProgressStyle::with_template("{msg}, {bytes}, {bytes_per_sec}")?;
    let bounded = bounded_style()?;
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    Ok(move |progress: Progress| {
        if bar.message() != progress.step {
            bar.set_style(if progress.total_bytes.is_some() { bounded.clone() } else { open_ended.clone() });
            bar.set_length(progress.total_bytes.unwrap_or(0));
            bar.reset();
            bar.set_message(progress.step);
        }
        bar.set_position(progress.done_bytes);
    })
}

fn state(backup: &Backup) -> &'static str {
    match backup.state {
        BackupState::Finished => "finished",
        BackupState::Unfinished => "unfinished",
        BackupState::Unreadable(_) => "unreadable",
    }
}

fn rows(backup: &Backup) -> u64 {
    backup.tables.iter().map(|table| table.rows).sum()
}

fn names(backup: &Backup) -> String {
    printable(&list(&backup.tables.iter().map(|table| &table.name).collect::<Vec<_>>()))
}

fn contents(backup: &Backup) -> String {
    if backup.tables.is_empty() {
        "no tables".to_owned()
    } else {
        format!("{} of {}", rows_text(rows(backup)), names(backup))
    }
}

fn line(backup: &Backup) -> Vec<String> {
    let bytes = backup.tables.iter().map(|table| table.bytes).sum();
    vec![backup.id.clone(), state(backup).to_owned(), names(backup), rows(backup).to_string(), size(bytes)]
}

fn backup_json(backup: &Backup) -> Json {
    let tables =
        backup.tables.iter().map(|table| json!({"name": table.name, "rows": table.rows, "bytes": table.bytes}));
    let mut json = json!({"id": backup.id, "state": state(backup), "tables": tables.collect::<Json>()});
    if let BackupState::Unreadable(reason) = &backup.state {
        json["error"] = reason.as_str().into();
    }
    json
}
