//! The client's side of an import: checking and sending local files, starting the job, and waiting for it.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::Duration;

use concord_codec::tidb::Header;
use concord_proto::v1::{
    ImportInput, ImportJob, ImportRequest, ImportState, StageFileRequest, StagedFile, StartImportRequest,
};
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;

use super::check::targets;
use crate::deadline::Deadline;
use crate::s3::is_url;
use crate::{Client, Error, Result};

const PIECE_BYTES: u64 = 2 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A job outlives elections and restarts, so waiting for it outlasts an ordinary call.
const SILENCE_MAX: Duration = Duration::from_secs(300);

/// How to import.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The keyspace whose prefix the keys have, if any.
    pub keyspace_id: Option<u32>,
    /// The table's name, in place of TiDB's.
    pub table: Option<String>,
    /// Removes the S3 objects once the job has succeeded. Local files are left to the caller.
    pub delete_inputs: bool,
    /// The most bytes in one entry; 16 MiB if unset.
    pub max_kv_bytes: Option<u64>,
}

/// Starts a job for local files, local folders and `s3://` URLs. `sent` gets the bytes that have been sent so far.
///
/// Every local file's header is checked before any is sent.
pub async fn start(
    client: &Client,
    inputs: &[String],
    options: &Options,
    mut sent: impl FnMut(u64),
) -> Result<ImportJob> {
    let (given, settings) = (inputs.to_vec(), options.clone());
    let files = spawn_blocking(move || -> Result<Vec<String>> {
        let files = local_files(&given)?;
        files.iter().try_for_each(|file| check(file, &settings).map_err(|error| error.within(file)))?;
        Ok(files)
    })
    .await??;

    let (mut named, mut bytes_sent) = (Vec::new(), 0);
    for name in files {
        let count = |bytes: u64| {
            bytes_sent += bytes;
            sent(bytes_sent);
        };
        let staged = stage(client, &name, count).await.map_err(|error| error.within(&name))?;
        named.push(ImportInput { name, staged: Some(staged) });
    }
    let urls = inputs.iter().filter(|input| is_url(input));
    named.extend(urls.map(|url| ImportInput { name: url.clone(), staged: None }));
    let request = StartImportRequest {
        inputs: named,
        keyspace_id: options.keyspace_id,
        table: options.table.clone().unwrap_or_default(),
        delete_inputs: options.delete_inputs,
        max_kv_bytes: options.max_kv_bytes.unwrap_or(0),
    };
    client.start_import(request).await
}

/// Waits until a job has ended, and returns it even if it failed. Gives up if no node answers for five minutes.
pub async fn wait(client: &Client, job_id: u64, mut progress: impl FnMut(&ImportJob)) -> Result<ImportJob> {
    loop {
        let job = Deadline::after(SILENCE_MAX).retry(|| client.get_import(ImportRequest { job_id })).await?;
        progress(&job);
        if job.state() != ImportState::Running {
            return Ok(job);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The local files that [`start`] sends for these inputs, each once. A folder stands for all that is under it, except
/// names that start with a dot and links to folders.
pub fn local_files(inputs: &[String]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for input in inputs.iter().filter(|input| !is_url(input)) {
        let (path, before) = (Path::new(input), paths.len());
        let metadata = path.metadata().map_err(|error| unreadable(path, error))?;
        if metadata.is_dir() {
            walk(path, &mut paths)?;
        } else if metadata.is_file() {
            paths.push(path.to_owned());
        } else {
            return Err(unreadable(path, "it is not a file or a folder"));
        }
        if paths.len() == before {
            return Err(Error::invalid(format!("the folder {input} has no files")));
        }
    }
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        if seen.insert(path.canonicalize().map_err(|error| unreadable(&path, error))?) {
            files.push(path.to_str().ok_or_else(|| unreadable(&path, "its name is not UTF-8"))?.to_owned());
        }
    }
    Ok(files)
}

fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::invalid(format!("cannot read {}: {cause}", path.display()))
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let listed = folder.read_dir().and_then(|entries| entries.collect::<std::io::Result<Vec<_>>>());
    let mut entries = listed.map_err(|error| unreadable(folder, error))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        let path = entry.path();
        if entry.file_type().map_err(|error| unreadable(&path, error))?.is_dir() {
            walk(&path, files)?;
        } else if path.metadata().map_err(|error| unreadable(&path, error))?.is_file() {
            files.push(path);
        }
    }
    Ok(())
}

/// Refuses a file that the cluster could not serve.
fn check(file: &str, options: &Options) -> Result<()> {
    let mut reader = BufReader::new(std::fs::File::open(file).map_err(Error::invalid)?);
    let header = Header::read(&mut reader).map_err(Error::invalid)?;
    targets(&header, reader, options.keyspace_id, options.table.as_deref()).map(drop)
}

/// Sends a file to a node. `sent` gets the size of each piece.
async fn stage(client: &Client, name: &str, mut sent: impl FnMut(u64)) -> Result<StagedFile> {
    let mut reader = tokio::fs::File::open(name).await.map_err(Error::invalid)?;
    let size = reader.metadata().await.map_err(Error::invalid)?.len();
    let (mut file, mut offset) = (None, 0);
    loop {
        let bytes = PIECE_BYTES.min(size - offset);
        let (mut data, last) = (vec![0; bytes as usize], offset + bytes == size);
        reader.read_exact(&mut data).await.map_err(|error| Error::invalid(format!("at offset {offset}: {error}")))?;
        let staged = client.stage_file(StageFileRequest { file, offset, data, last }).await?;
        sent(bytes);
        if last {
            return Ok(staged);
        }
        (file, offset) = (Some(staged), offset + bytes);
    }
}
