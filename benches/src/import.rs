//! Importing a data set from MinIO, and whether memory grows with a file's size.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, ensure};
use concord::api::ImportState;
use concord::import::{self, Options};
use concord_chaos::{Cluster, Minio};
use concord_codec::tidb::writer::{FileWriter, TextTable};
use tempfile::NamedTempFile;

use crate::Bench;
use crate::cluster::{Clients, Filled, INDEX, TABLE, fill};
use crate::network::{IMPORT, NODES};
use crate::queries::top_ten;
use crate::report::{CONCORD, Figure, Work, mebibytes};

pub const BESIDE_LOAD: Work = Work("`import` beside Concord's own load", Some(1.5));
const INDEX_ID: i64 = 1;
const COMMIT_TS: u64 = 463_856_467_968_000_001;
/// The large file has the small one's rows this many times.
const COPIES: i64 = 10;

/// Returns the URL of an import file with the first `rows` rows, `copies` times over.
async fn upload(minio: &Minio, bench: &Bench<'_>, rows: usize, copies: i64) -> Result<String> {
    let columns = vec!["title".to_owned(), "body".to_owned()];
    let indexes = vec![(INDEX_ID, INDEX.to_owned(), columns.clone())];
    let table = TextTable { table_id: 120, name: TABLE.to_owned(), columns, indexes };
    let file = NamedTempFile::new()?;
    let mut writer = FileWriter::new(BufWriter::with_capacity(1 << 20, file.as_file()), &table, COMMIT_TS)?;
    for document in bench.workload.repeated(rows, copies) {
        writer.push_row(INDEX_ID, document.id, &document.texts())?;
    }
    writer.finish()?.flush()?;
    minio.upload(&format!("{rows}x{copies}"), file.path()).await
}

/// Imports such a file into a fresh cluster.
async fn run(minio: &Minio, bench: &Bench<'_>, rows: usize, copies: i64) -> Result<(Cluster, Filled)> {
    let (url, rows) = (upload(minio, bench, rows, copies).await?, rows as u64 * copies as u64);
    let cluster = Cluster::start_with(&bench.options.binary, NODES, &[], minio.environment()).await?;
    let client = cluster.client()?;
    let work = async {
        let job = import::start(&client, std::slice::from_ref(&url), &Options::default(), |_| {}).await?;
        let job = import::wait(&client, job.job_id, |_| {}).await?;
        ensure!(job.state() == ImportState::Succeeded, "the import failed: {}", job.error);
        let imported: u64 = job.tasks.iter().map(|task| task.rows).sum();
        ensure!(imported == rows, "{imported} of {rows} rows were imported");
        Ok(())
    };
    let filled = fill(&cluster, &bench.workload.corpus.probe, work).await?;
    Ok((cluster, filled))
}

pub async fn measure(bench: &Bench<'_>) -> Result<()> {
    let Bench { workload, report, options, .. } = bench;
    let minio = Minio::start(options.minio.as_deref().context("set CONCORD_MINIO to MinIO's binary")?).await?;
    let (cluster, filled) = run(&minio, bench, workload.ids.len(), 1).await?;
    let queries = top_ten(&workload.corpus.queries);
    workload.check(&[&workload.corpus.probe], &filled.answers)?;
    workload.check(&queries, &Clients::of(&cluster)?.count(&queries).await?)?;
    drop(cluster);
    for work in [IMPORT, BESIDE_LOAD] {
        report.record(CONCORD, work, Figure::Time(filled.time));
    }

    let rows = workload.ids.len().div_ceil(3);
    let small = mebibytes(run(&minio, bench, rows, 1).await?.1.memory_peak);
    let large = mebibytes(run(&minio, bench, rows, COPIES).await?.1.memory_peak);
    let work = format!(
        "anonymous memory of a node, import of {COPIES} × {rows} rows over 1 × ({large:.0} and {small:.0} MiB)"
    );
    report.at_most(&work, large / small, "×", 1.5);
    Ok(())
}
