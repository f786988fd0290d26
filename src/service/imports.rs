//! Starting, describing and cancelling import jobs.

use concord_codec::tidb::key::KEYSPACE_ID_MAX;
use concord_codec::tidb::mapping::Target;
use concord_codec::tidb::{Header, KV_BYTES_MAX_DEFAULT};
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{EndImport, StartImport};
use concord_proto::v1::{
    ImportJob, ImportState, ImportTask, ListImportsResponse, NodeState, StageFileRequest, StagedFile,
    StartImportRequest,
};
use concord_raft::Lane;
use futures::{StreamExt, TryStreamExt, stream};

use crate::catalog::TASKS_MAX;
use crate::deadline::{Deadline, PATIENCE};
use crate::import::Input;
use crate::import::check::{FIRST_ENTRY_BYTES_MAX, targets};
use crate::member::Member;
use crate::s3::{Buckets, has_settings};
use crate::{Error, Result};

const HEADERS_AT_ONCE: usize = 16;
const NAME_BYTES_MAX: usize = 2048;
const KV_BYTES_MAX: u64 = 64 << 20;

fn check(request: &StartImportRequest) -> Result<()> {
    let problem = if request.inputs.is_empty() {
        "name at least one file".to_owned()
    } else if request.inputs.iter().any(|input| input.name.len() > NAME_BYTES_MAX) {
        format!("a file's name can have at most {NAME_BYTES_MAX} bytes")
    } else if request.inputs.iter().any(|input| has_settings(&input.name)) {
        "write an S3 URL as s3://BUCKET/KEY; the endpoint and credentials are the nodes' own settings".to_owned()
    } else if request.max_kv_bytes > KV_BYTES_MAX {
        format!("max_kv_bytes can be at most {KV_BYTES_MAX}")
    } else if request.keyspace_id.is_some_and(|id| id > KEYSPACE_ID_MAX) {
        format!("a keyspace id is at most {KEYSPACE_ID_MAX}; give none if the keys have no prefix")
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

/// A file's header, and what it would make.
async fn plan(input: &Input<'_>, request: &StartImportRequest) -> Result<(Header, Vec<Target>)> {
    let header = input.header().await?;
    let (entries, table) = (input.read(header.bytes, FIRST_ENTRY_BYTES_MAX).await?, &request.table[..]);
    let targets = targets(&header, &entries[..], request.keyspace_id, Some(table).filter(|name| !name.is_empty()))?;
    Ok((header, targets))
}

impl Member {
    pub(super) async fn stage_input(&self, piece: StageFileRequest, deadline: Deadline) -> Result<StagedFile> {
        let Some(node) = piece.file.map(|file| file.node_id).filter(|&node| node != self.id()) else {
            return self.stage_input_here(piece).await;
        };
        let mut peer = self.peer(node, Lane::Bulk)?;
        let staged = async { peer.stage_input(piece).await.map_err(Error::of_peer) };
        Ok(deadline.within(3 * PATIENCE).limit(staged).await?.into_inner())
    }

    pub(super) async fn start_import(&self, request: StartImportRequest, deadline: Deadline) -> Result<ImportJob> {
        check(&request)?;
        let start = deadline.limit(self.describe_job(&request)).await?;
        let job_id = self.change_catalog(Command::StartImport(start), deadline).await?.created_id;
        let catalog = self.fresh_catalog(deadline).await.map_err(Error::unknown)?;
        catalog.import(job_id).cloned()
    }

    /// Reads every header, and makes a task for each file and index.
    async fn describe_job(&self, request: &StartImportRequest) -> Result<StartImport> {
        let too_many =
            || Error::invalid(format!("a job can have at most {TASKS_MAX} tasks; import fewer files at a time"));
        let (buckets, mut inputs) = (Buckets::default(), Vec::new());
        for given in &request.inputs {
            inputs.extend(
                Input::find(self, &buckets, given, TASKS_MAX + 1).await.map_err(|error| error.within(&given.name))?,
            );
            if inputs.len() > TASKS_MAX {
                return Err(too_many());
            }
        }
        let plans = inputs.iter().map(|input| async move {
            plan(input, request).await.map(|plan| (input, plan)).map_err(|error| error.within(&input.described.name))
        });
        let mut plans = stream::iter(plans.collect::<Vec<_>>()).buffered(HEADERS_AT_ONCE);

        let catalog = self.catalog();
        let others = catalog.nodes().filter(|node| node.state() == NodeState::Active && node.id != self.id());
        let nodes: Vec<u64> = [self.id()].into_iter().chain(others.map(|node| node.id)).collect();
        let (mut tables, mut tasks) = (Vec::new(), Vec::new());
        while let Some((input, (header, targets))) = plans.try_next().await? {
            for Target { index_id, schema } in targets {
                tasks.push(ImportTask {
                    input: Some(input.described.clone()),
                    file_bytes: input.bytes,
                    index_id,
                    table: schema.name.clone(),
                    node_id: input.described.staged.map_or(nodes[tasks.len() % nodes.len()], |file| file.node_id),
                    done_bytes: header.bytes,
                    tag: input.tag.clone(),
                    ..ImportTask::default()
                });
                if !tables.contains(&schema) {
                    tables.push(schema);
                }
            }
        }
        if tasks.len() > TASKS_MAX {
            return Err(too_many());
        }
        let job = ImportJob {
            tasks,
            keyspace_id: request.keyspace_id,
            delete_inputs: request.delete_inputs,
            max_kv_bytes: if request.max_kv_bytes == 0 { KV_BYTES_MAX_DEFAULT } else { request.max_kv_bytes },
            ..ImportJob::default()
        };
        Ok(StartImport { job: Some(job), tables })
    }

    pub(super) async fn get_import(&self, job_id: u64, deadline: Deadline) -> Result<ImportJob> {
        self.fresh_catalog(deadline).await?.import(job_id).cloned()
    }

    pub(super) async fn list_imports(&self, deadline: Deadline) -> Result<ListImportsResponse> {
        let mut jobs = self.fresh_catalog(deadline).await?.state.imports.clone();
        jobs.sort_by_key(|job| job.job_id);
        Ok(ListImportsResponse { jobs })
    }

    pub(super) async fn cancel_import(&self, job_id: u64, deadline: Deadline) -> Result<ImportJob> {
        let end = EndImport { job_id, state: ImportState::Cancelled.into(), error: String::new() };
        self.change_catalog(Command::EndImport(end), deadline).await?;
        self.get_import(job_id, deadline).await
    }
}
