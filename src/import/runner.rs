//! The loop that runs this node's import tasks. On the catalog's leader it also moves tasks off
//! nodes that are down, and deletes inputs. It decides from the catalog alone, so a restart resumes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{AssignImport, EndImport};
use concord_proto::v1::{ImportJob, ImportState, ImportTask, NodeState};
use concord_raft::Membership;
use tokio::task::JoinSet;

use super::task::Task;
use crate::catalog::{CATALOG_GROUP, Catalog, is_done};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::s3::Buckets;
use crate::{Error, ErrorKind, Result};

const INTERVAL: Duration = Duration::from_millis(500);
/// Bounds the memory that imports take on a node.
const TASKS_AT_ONCE: usize = 2;
/// A job fails if its input cannot be read for this long.
const STALL_TIME_MAX: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const DOWN_TIME_MAX: Duration = Duration::from_secs(3);

/// Something that a node does for a job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Duty {
    Task { job_id: u64, number: u32 },
    DeleteInputs { job_id: u64 },
}

fn failure(job_id: u64, error: impl ToString) -> Command {
    Command::EndImport(EndImport { job_id, state: ImportState::Failed.into(), error: error.to_string() })
}

fn name(task: &ImportTask) -> &str {
    task.input.as_ref().map_or("", |input| &input.name)
}

fn is_staged(task: &ImportTask) -> bool {
    task.input.as_ref().is_some_and(|input| input.staged.is_some())
}

fn duties(catalog: &Catalog, node: u64, leads: bool) -> Vec<Duty> {
    let tasks = catalog.running_imports().flat_map(|job| {
        let own = (0..).zip(&job.tasks).filter(move |(_, task)| task.node_id == node && !is_done(task));
        own.map(|(number, _)| Duty::Task { job_id: job.job_id, number })
    });
    let unfinished = catalog.running_imports().flat_map(|job| &job.tasks).filter(|task| leads && !is_done(task));
    // Another job may be reading the same object.
    let needed: HashSet<&str> = unfinished.map(name).collect();
    let finished =
        catalog.running_imports().filter(|job| leads && !job.tasks.iter().any(|task| needed.contains(name(task))));
    tasks.take(TASKS_AT_ONCE).chain(finished.map(|job| Duty::DeleteInputs { job_id: job.job_id })).collect()
}

/// What to do about a job's tasks on nodes that are `gone`, given those that are `up`.
fn rescue(catalog: &Catalog, job: &ImportJob, up: &[u64], gone: impl Fn(u64) -> bool) -> Option<Command> {
    let is_removed = |node| catalog.node(node).is_none_or(|node| node.state() == NodeState::Removed);
    job.tasks.iter().filter(|task| !is_done(task)).find_map(|task| match is_staged(task) {
        true => is_removed(task.node_id).then(|| {
            failure(job.job_id, format!("{}: node {}, which had the file, was removed", name(task), task.node_id))
        }),
        false if gone(task.node_id) => {
            let to = *up.get((job.job_id + task.node_id) as usize % up.len().max(1))?;
            Some(Command::AssignImport(AssignImport { job_id: job.job_id, from: task.node_id, to }))
        }
        false => None,
    })
}

impl Member {
    pub async fn run_imports(self: Arc<Self>) -> Result<()> {
        let (mut changes, mut last_up) = (self.watch_catalog(), HashMap::new());
        let (mut workers, mut started) = (JoinSet::new(), HashMap::<Duty, tokio::task::AbortHandle>::new());
        loop {
            let catalog = changes.borrow_and_update().clone();
            let group = self.host.group(CATALOG_GROUP).filter(|group| group.leading_term().is_some());
            let due = duties(&catalog, self.id(), group.is_some());
            started.extract_if(|duty, _| !due.contains(duty)).for_each(|(_, worker)| worker.abort());
            for duty in due {
                started.entry(duty).or_insert_with(|| workers.spawn(self.clone().discharge(duty)));
            }
            while let Some(ended) = workers.try_join_next() {
                ended.or_else(|error| if error.is_panic() { Err(error) } else { Ok(()) })?;
            }
            match group.and_then(|group| group.membership()) {
                Some(membership) => self.rescue_tasks(&catalog, &membership, &mut last_up).await,
                None => last_up.clear(),
            }
            if let Err(error) = self.staging.sweep(&catalog).await {
                tracing::warn!(%error, "could not remove a staged import file");
            }
            drop(tokio::time::timeout(INTERVAL, changes.changed()).await);
        }
    }

    async fn rescue_tasks(&self, catalog: &Catalog, membership: &Membership, last_up: &mut HashMap<u64, Instant>) {
        let up: Vec<u64> = membership.members.iter().filter(|member| member.up).map(|member| member.node).collect();
        for node in &catalog.state.nodes {
            let seen = last_up.entry(node.id).or_insert_with(Instant::now);
            *seen = if up.contains(&node.id) { Instant::now() } else { *seen };
        }
        let gone = |node| last_up.get(&node).is_some_and(|seen| seen.elapsed() >= DOWN_TIME_MAX);
        let commands: Vec<_> = catalog.running_imports().filter_map(|job| rescue(catalog, job, &up, gone)).collect();
        for command in commands {
            if let Err(error) = self.change_catalog_once(command, Deadline::after(PATIENCE)).await {
                tracing::debug!(%error, "an import task will be moved later");
            }
        }
    }

    /// Works at a duty until it is done or has failed, and ends its job if that follows.
    async fn discharge(self: Arc<Self>, duty: Duty) {
        let (Duty::Task { job_id, .. } | Duty::DeleteInputs { job_id }) = duty;
        let (buckets, mut stalled) = (Buckets::default(), None::<(u64, Instant)>);
        let done_bytes = |job: &ImportJob| match duty {
            Duty::Task { number, .. } => job.tasks.get(number as usize).map_or(0, |task| task.done_bytes),
            Duty::DeleteInputs { .. } => 0,
        };
        let ending = loop {
            let Ok(job) = self.catalog().import(job_id).cloned() else { return };
            let error = match self.attempt(duty, &job, &buckets).await {
                Ok(()) if matches!(duty, Duty::Task { .. }) => return,
                Ok(()) => {
                    break Command::EndImport(EndImport {
                        job_id,
                        state: ImportState::Succeeded.into(),
                        error: String::new(),
                    });
                }
                Err(error) => error,
            };
            stalled.take_if(|(at, _)| *at != done_bytes(&job));
            let since = stalled.get_or_insert((done_bytes(&job), Instant::now())).1;
            if !(error.is_retryable() || error.kind() == ErrorKind::Internal) || since.elapsed() >= STALL_TIME_MAX {
                break failure(job_id, error);
            }
            tracing::info!(job = job_id, %error, "an import will try again");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        };
        if let Err(error) = self.insist(ending).await {
            tracing::warn!(job = job_id, %error, "could not end an import");
        }
    }

    async fn attempt(&self, duty: Duty, job: &ImportJob, buckets: &Buckets) -> Result<()> {
        if let Duty::Task { job_id, number } = duty {
            let record = job.tasks.get(number as usize).cloned().unwrap_or_default();
            let task = Task { job_id, number, keyspace_id: job.keyspace_id, max_kv_bytes: job.max_kv_bytes, record };
            return self.attempt_task(&task, buckets).await.map_err(|error| error.within(name(&task.record)));
        }
        let objects: BTreeSet<_> =
            job.tasks.iter().filter(|task| !is_staged(task)).map(|task| (name(task), &task.tag)).collect();
        for (url, tag) in objects {
            let blame = |error: Error| error.within(format!("every row is imported, but {url} could not be deleted"));
            buckets.object(url)?.delete(tag).await.map_err(blame)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use concord_proto::v1::ImportInput;

    use super::*;

    #[test]
    fn an_object_is_deleted_only_once_no_job_has_to_read_it() {
        let job = |job_id, done_bytes| {
            let input = Some(ImportInput { name: "s3://bucket/key".into(), staged: None });
            let task = ImportTask { input, file_bytes: 9, done_bytes, node_id: 2, ..ImportTask::default() };
            ImportJob { job_id, tasks: vec![task], delete_inputs: true, ..ImportJob::default() }
        };
        let mut catalog = Catalog::default();
        catalog.state.imports = vec![job(1, 9), job(2, 5)];
        assert!(duties(&catalog, 1, true).is_empty());
        catalog.state.imports[1].set_state(ImportState::Cancelled);
        assert!(duties(&catalog, 1, true) == [Duty::DeleteInputs { job_id: 1 }]);
    }
}
