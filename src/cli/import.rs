//! `concord import`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail};
use concord::api::{ImportJob, ImportRequest, ImportState, ImportTask, ListImportsRequest};
use concord::{Client, import};
use serde_json::{Value as Json, json};

use super::output::{Output, list, printable, rows_text, table};
use super::progress::bounded_bar;
use super::{bytes, inspect};

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    start: Start,
}

#[derive(clap::Args, Default, PartialEq)]
struct Start {
    /// Local files and folders, and S3 objects and folders (which end in "/")
    #[arg(required = true, value_name = "FILE|FOLDER|s3://…")]
    inputs: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    /// The table's name, in place of TiDB's
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Remove the files once the job has succeeded
    #[arg(long)]
    delete_inputs: bool,
    /// Print the job's id, and do not wait for it
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Args, Default, PartialEq)]
struct Reading {
    /// The TiDB keyspace, if the keys have its prefix
    #[arg(long, value_name = "ID")]
    keyspace: Option<u32>,
    /// The most bytes in one entry [default: 16MiB]
    #[arg(long, value_name = "N", value_parser = entry_bytes)]
    max_kv_bytes: Option<u64>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the documents of a local file; needs no cluster
    Inspect {
        file: String,
        #[command(flatten)]
        reading: Reading,
    },
    /// List the running and recent jobs
    List,
    /// Wait for a job, and show its progress
    Watch { job: u64 },
    /// Stop a job; the rows that went in stay
    Cancel { job: u64 },
}

fn entry_bytes(text: &str) -> Result<u64> {
    Some(bytes(text)?).filter(|&bytes| bytes > 0).context("expected a size above 0")
}

impl Arguments {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        let Some(command) = self.command else { return self.start.run(client, output).await };
        // Clap's own rule for this would also take `list` for a file in `import --json list`.
        if self.start != Start::default() {
            bail!("give either files to import or a subcommand, with its flags after it");
        }
        match command {
            Command::Inspect { file, reading } => inspect::run(&file, reading.keyspace, reading.max_kv_bytes, output),
            Command::List => {
                let jobs = client.list_imports(ListImportsRequest {}).await?.jobs;
                output.print(jobs.iter().map(job_json).collect::<Vec<_>>(), || job_table(&jobs))
            }
            Command::Watch { job } => {
                let job = follow(client, &client.get_import(ImportRequest { job_id: job }).await?, output).await?;
                output.print(job_json(&job), || format!("imported {}", went_in(&job)))
            }
            Command::Cancel { job } => {
                let job = client.cancel_import(ImportRequest { job_id: job }).await?;
                output.print(job_json(&job), || format!("job {} {}: it put {}", job.job_id, state(&job), went_in(&job)))
            }
        }
    }
}

impl Start {
    async fn run(self, client: &Client, output: Output) -> Result<()> {
        let Self { inputs, reading, table, delete_inputs, detach } = self;
        let (began, files) = (Instant::now(), import::local_files(&inputs)?);
        if detach && delete_inputs && !files.is_empty() {
            bail!("local files are removed by this command once the job has succeeded; leave out --detach");
        }
        let stamps = files.iter().map(|file| stamp(file)).collect::<Result<Vec<_>>>()?;
        // Folders are listed only once, so that a file is removed only if it was sent.
        let urls = inputs.into_iter().filter(|input| input.starts_with("s3://"));
        let inputs: Vec<String> = files.iter().cloned().chain(urls).collect();
        let options =
            import::Options { keyspace_id: reading.keyspace, table, delete_inputs, max_kv_bytes: reading.max_kv_bytes };

        let bar = bounded_bar(stamps.iter().map(|(bytes, _)| bytes).sum())?.with_message("sending");
        let started = import::start(client, &inputs, &options, |bytes| bar.set_position(bytes)).await;
        bar.finish_and_clear();
        let job = started?;
        if detach {
            let id = job.job_id;
            return output
                .print(job_json(&job), || format!("started job {id}; follow it with: concord import watch {id}"));
        }

        let job = follow(client, &job, output).await?;
        if delete_inputs {
            remove(&files, &stamps).with_context(|| format!("job {} succeeded", job.job_id))?;
        }
        output.print(job_json(&job), || format!("imported {} in {:.1} s", went_in(&job), began.elapsed().as_secs_f64()))
    }
}

/// A file's size, and when it was last written.
type Stamp = (u64, SystemTime);

fn stamp(file: &str) -> Result<Stamp> {
    let metadata = std::fs::metadata(file).with_context(|| format!("cannot read {file}"))?;
    Ok((metadata.len(), metadata.modified()?))
}

/// Removes the files, unless one is no longer what was imported.
fn remove(files: &[String], stamps: &[Stamp]) -> Result<()> {
    for (file, before) in files.iter().zip(stamps) {
        if stamp(file)? != *before {
            bail!("{file} changed meanwhile, so no local file is removed; import it again");
        }
    }
    files.iter().try_for_each(|file| std::fs::remove_file(file).with_context(|| format!("cannot remove {file}")))
}

/// Waits for a job, and fails unless it succeeds.
async fn follow(client: &Client, job: &ImportJob, output: Output) -> Result<ImportJob> {
    let (id, bar) = (job.job_id, bounded_bar(sum(job, |task| task.file_bytes))?);
    let show = |job: &ImportJob| {
        bar.set_message(format!("job {id}, {}", rows_text(sum(job, |task| task.rows))));
        bar.set_position(sum(job, |task| task.done_bytes));
    };
    let ended = import::wait(client, id, show).await;
    bar.finish_and_clear();
    let job = ended.with_context(|| format!("lost sight of job {id}; `concord import watch {id}` follows it again"))?;
    let (ending, remedy) = match job.state() {
        ImportState::Succeeded => return Ok(job),
        ImportState::Cancelled => ("was cancelled".to_owned(), "Running"),
        _ => (format!("failed: {}", job.error.trim_end_matches('.')), "Once the cause is mended, running"),
    };
    if output.json {
        // A closed pipe must not hide the failure.
        _ = output.print(job_json(&job), String::new);
    }
    bail!("job {id} {ending}. It put {}. {remedy} the import again completes it", went_in(&job))
}

fn sum(job: &ImportJob, count: impl Fn(&ImportTask) -> u64) -> u64 {
    job.tasks.iter().map(count).sum()
}

fn state(job: &ImportJob) -> &'static str {
    match job.state() {
        ImportState::Running => "running",
        ImportState::Succeeded => "succeeded",
        ImportState::Failed => "failed",
        ImportState::Cancelled => "cancelled",
    }
}

fn tables(job: &ImportJob) -> Vec<&str> {
    job.tasks.iter().map(|task| task.table.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Such as "3 rows into wiki". Indexes are counted apart, as they may fill the same rows.
fn went_in(job: &ImportJob) -> String {
    let mut counts = BTreeMap::<(&str, i64), u64>::new();
    for task in &job.tasks {
        *counts.entry((task.table.as_str(), task.index_id)).or_default() += task.rows;
    }
    let parts = counts.iter().map(|((table, index_id), rows)| {
        let index = if counts.len() > 1 { format!(" for index {index_id}") } else { String::new() };
        format!("{} into {table}{index}", rows_text(*rows))
    });
    parts.collect::<Vec<_>>().join(", ")
}

fn job_json(job: &ImportJob) -> Json {
    let task_json = |task: &ImportTask| {
        json!({
            "file": task.input.as_ref().map(|input| &input.name),
            "index_id": task.index_id,
            "table": task.table,
            "node": task.node_id,
            "file_bytes": task.file_bytes,
            "done_bytes": task.done_bytes,
            "rows": task.rows,
        })
    };
    json!({
        "job": job.job_id,
        "state": state(job),
        "error": (!job.error.is_empty()).then_some(&job.error),
        "tables": tables(job),
        "rows": sum(job, |task| task.rows),
        "tasks": job.tasks.iter().map(task_json).collect::<Vec<_>>(),
    })
}

fn job_table(jobs: &[ImportJob]) -> String {
    let rows = jobs.iter().map(|job| {
        let percent = sum(job, |task| task.done_bytes).saturating_mul(100) / sum(job, |task| task.file_bytes).max(1);
        vec![
            job.job_id.to_string(),
            state(job).to_owned(),
            list(&tables(job)),
            job.tasks.len().to_string(),
            format!("{percent}%"),
            sum(job, |task| task.rows).to_string(),
            printable(&job.error),
        ]
    });
    table(["job", "state", "tables", "tasks", "done", "rows", "error"], rows)
}
