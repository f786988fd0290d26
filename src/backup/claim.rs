//! Keeping a prune from removing the objects that a running backup counts on.
//!
//! Each writes its claim, and then looks for the other's, so at least one sees the other. A backup
//! then waits, and a prune removes no objects. Claims are renewed while their work runs. Their age
//! is told by the store's own clock, and work that has failed to renew in time stops by itself.

use std::time::{Duration, SystemTime};

use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::Repository;
use super::repository::{is_id, new_id};
use crate::{Error, Result};

const CLAIMS: &str = "claims";
const RENEWAL_INTERVAL: Duration = Duration::from_secs(30);
/// Work stops if its claim has not been renewed for this long.
const LAPSE_TIME: Duration = Duration::from_secs(300);
/// Others pass over a claim that is this old.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    Backup,
    Prune,
}

impl Work {
    fn name(self) -> &'static str {
        match self {
            Self::Backup => "backup",
            Self::Prune => "prune",
        }
    }

    pub fn claim_path(self, id: &str) -> Path {
        Path::from_iter([CLAIMS, &format!("{id}.{}", self.name())])
    }
}

/// Anybody's claim.
pub(super) struct FoundClaim {
    pub id: String,
    pub work: Work,
    /// In seconds, by the store's clock.
    renewed: i64,
}

impl Repository {
    pub(super) async fn claims(&self) -> Result<Vec<FoundClaim>> {
        let listed = self.list_folder(CLAIMS).await?;
        let parse = |object: &ObjectMeta| {
            let (id, name) = object.location.filename()?.rsplit_once('.').filter(|(id, _)| is_id(id))?;
            let work = [Work::Backup, Work::Prune].into_iter().find(|work| work.name() == name)?;
            Some(FoundClaim { id: id.to_owned(), work, renewed: object.last_modified.timestamp() })
        };
        Ok(listed.iter().filter_map(parse).collect())
    }
}

/// This process's own claim.
pub(super) struct Claim<'r> {
    repository: &'r Repository,
    pub id: String,
    path: Path,
    /// By the wall clock, which also runs while the machine sleeps.
    renewed: Mutex<SystemTime>,
}

impl<'r> Claim<'r> {
    pub fn new(repository: &'r Repository, work: Work) -> Self {
        let id = new_id();
        Self { repository, path: work.claim_path(&id), id, renewed: Mutex::new(SystemTime::now()) }
    }

    /// Runs `work` under the claim.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.renew().await?;
        let result = tokio::select! {
            result = work => result,
            lapsed = self.keep_renewing() => Err(lapsed),
        };
        // A claim that stays is passed over once it is old.
        drop(self.repository.delete(&self.path).await);
        result
    }

    /// All claims: those that are abandoned, and those that are live. This one tells the time, as
    /// another may be from before the clock was set back.
    pub async fn abandoned_and_live(&self) -> Result<(Vec<FoundClaim>, Vec<FoundClaim>)> {
        let claims = self.repository.claims().await?;
        let now = claims.iter().find(|found| found.id == self.id).map(|own| own.renewed);
        let now = now.ok_or_else(|| Error::unavailable("the command's claim is gone; run the command again"))?;
        Ok(claims.into_iter().partition(|found| now - found.renewed >= ABANDONED_AFTER.as_secs() as i64))
    }

    /// Fails if others may have taken the claim for abandoned.
    pub fn check(&self) -> Result<()> {
        let age = self.renewed.lock().elapsed().unwrap_or_default();
        if age >= LAPSE_TIME {
            return Err(Error::unavailable("the repository was not written to for too long; run the command again"));
        }
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        let started = SystemTime::now();
        self.repository.put(&self.path, self.id.clone().into_bytes()).await?;
        self.check()?;
        *self.renewed.lock() = started;
        Ok(())
    }

    async fn keep_renewing(&self) -> Error {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            if let Err(error) = self.renew().await
                && self.check().is_err()
            {
                return error;
            }
        }
    }
}
