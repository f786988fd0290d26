//! Catalog commands about import jobs.

use concord_proto::internal::{AdvanceImport, AssignImport, CatalogState, EndImport, Refusal, StartImport};
use concord_proto::v1::{ImportJob, ImportState, ImportTask};

use super::schema;

/// In all running jobs, and as many in the finished ones that are remembered.
pub(crate) const TASKS_MAX: usize = 10_000;
const FINISHED_JOBS_MAX: usize = 100;

pub(crate) fn is_done(task: &ImportTask) -> bool {
    task.done_bytes >= task.file_bytes
}

pub(super) fn no_job(job_id: u64) -> Refusal {
    Refusal::not_found(format!("there is no import job {job_id}; `concord import list` shows them"))
}

/// The job, unless it has ended.
fn running(state: &mut CatalogState, job_id: u64) -> Result<Option<&mut ImportJob>, Refusal> {
    let job = state.imports.iter_mut().find(|job| job.job_id == job_id).ok_or_else(|| no_job(job_id))?;
    Ok(Some(job).filter(|job| job.state() == ImportState::Running))
}

pub(super) fn start(state: &mut CatalogState, start: StartImport) -> Result<u64, Refusal> {
    let mut job = start.job.unwrap_or_default();
    let unfinished = state.imports.iter().filter(|job| job.state() == ImportState::Running);
    if unfinished.chain([&job]).map(|job| job.tasks.len()).sum::<usize>() > TASKS_MAX {
        return Err(Refusal::conflict(format!(
            "at most {TASKS_MAX} import tasks can run at a time; wait for a job to end"
        )));
    }
    for wanted in &start.tables {
        let table_id = schema::adopt_table(state, wanted)?;
        job.tasks.iter_mut().filter(|task| task.table == wanted.name).for_each(|task| task.table_id = table_id);
    }
    state.last_import_id += 1;
    job.job_id = state.last_import_id;
    state.imports.push(job);
    settle(state, state.last_import_id);
    Ok(state.last_import_id)
}

pub(super) fn advance(state: &mut CatalogState, advance: AdvanceImport) -> Result<(), Refusal> {
    // A job that has ended still counts what went in meanwhile.
    let job = state.imports.iter_mut().find(|job| job.job_id == advance.job_id);
    let task = job.and_then(|job| job.tasks.get_mut(advance.task as usize)).ok_or_else(|| no_job(advance.job_id))?;
    if advance.done_bytes > task.done_bytes {
        (task.done_bytes, task.rows) = (advance.done_bytes, advance.rows);
    }
    settle(state, advance.job_id);
    Ok(())
}

pub(super) fn assign(state: &mut CatalogState, AssignImport { job_id, from, to }: AssignImport) -> Result<(), Refusal> {
    let tasks = running(state, job_id)?.into_iter().flat_map(|job| &mut job.tasks);
    let reads_s3 = |task: &ImportTask| task.input.as_ref().is_some_and(|input| input.staged.is_none());
    tasks.filter(|task| task.node_id == from && !is_done(task) && reads_s3(task)).for_each(|task| task.node_id = to);
    Ok(())
}

pub(super) fn end(state: &mut CatalogState, end: EndImport) -> Result<(), Refusal> {
    if let Some(job) = running(state, end.job_id)? {
        (job.state, job.error) = (end.state, end.error);
    }
    settle(state, end.job_id);
    Ok(())
}

/// Ends a job that has nothing left to do. Then forgets the finished jobs that have been still the longest.
fn settle(state: &mut CatalogState, job_id: u64) {
    let Some(place) = state.imports.iter().position(|job| job.job_id == job_id) else { return };
    let job = &mut state.imports[place];
    if job.state() == ImportState::Running && !job.delete_inputs && job.tasks.iter().all(is_done) {
        job.set_state(ImportState::Succeeded);
    } else if job.state() == ImportState::Running {
        return;
    }
    state.imports[place..].rotate_left(1);
    let (mut jobs, mut tasks, mut forgotten) = (0, 0, Vec::new());
    for job in state.imports.iter().rev().filter(|job| job.state() != ImportState::Running) {
        (jobs, tasks) = (jobs + 1, tasks + job.tasks.len());
        forgotten.extend((jobs > FINISHED_JOBS_MAX || tasks > TASKS_MAX).then_some(job.job_id));
    }
    state.imports.retain(|job| !forgotten.contains(&job.job_id));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_job_is_remembered_after_many_short_ones() {
        let mut state = CatalogState::default();
        for file_bytes in [9].into_iter().chain([0; 2 * FINISHED_JOBS_MAX]) {
            let job = ImportJob { tasks: vec![ImportTask { file_bytes, ..Default::default() }], ..Default::default() };
            start(&mut state, StartImport { job: Some(job), tables: Vec::new() }).unwrap();
        }
        advance(&mut state, AdvanceImport { job_id: 1, task: 0, done_bytes: 9, rows: 1 }).unwrap();
        let last = state.imports.last().unwrap();
        assert_eq!((state.imports.len(), last.job_id, last.state()), (FINISHED_JOBS_MAX, 1, ImportState::Succeeded));
    }
}
