//! Removing backups: first their manifests, and then the objects that no other backup has.

use futures::{StreamExt, TryStreamExt, stream};

use super::chunks::DIGEST_BYTES;
use super::claim::{Claim, FoundClaim, Work};
use super::repository::{manifest_path, object_path};
use super::{OBJECTS_AT_ONCE, Repository, manifest};
use crate::{Error, Result};

/// Which backups a prune leaves. Those that were killed always go, once they are ten minutes old.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retention {
    /// So many of the finished ones, and at least one.
    Newest(usize),
    /// All but those with these ids.
    AllBut(Vec<String>),
}

/// What a prune removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// Ids, oldest first.
    pub backups: Vec<String>,
    /// How many objects went with them.
    pub objects: u64,
    /// The size of those objects.
    pub bytes: u64,
    /// A backup that is running. While there is one no object is removed, and a later prune does that.
    pub running: Option<String>,
}

impl Repository {
    /// Removes backups, and what only they need. It is safe beside a backup that is running.
    pub async fn prune(&self, retention: &Retention) -> Result<Pruned> {
        if *retention == Retention::Newest(0) {
            return Err(Error::invalid("keep at least one backup, or name those that are to go"));
        }
        let claim = Claim::new(self, Work::Prune);
        claim.during(self.prune_under(&claim, retention)).await
    }

    async fn prune_under(&self, claim: &Claim<'_>, retention: &Retention) -> Result<Pruned> {
        // Claims are read first, as a backup drops its claim only after it has written its manifest.
        let (abandoned, live) = claim.abandoned_and_live().await?;
        let (kept, mut removed) = self.divide(retention, &abandoned, &live).await?;
        let running = live.iter().find(|found| found.work == Work::Backup).map(|found| found.id.clone());
        let mut unused = if running.is_some() { Default::default() } else { self.objects().await? };
        for id in &kept {
            let blocked = |error: Error| error.within("nothing was pruned, as a backup that would stay cannot be read");
            let manifest = self.manifest(Some(id)).await.map_err(blocked)?;
            for chunk in manifest::chunks_of(&manifest.tables) {
                unused.remove(&chunk.sha256[..]);
            }
        }

        for id in &removed {
            self.delete(&manifest_path(id)).await?;
        }
        for found in &abandoned {
            self.delete(&found.work.claim_path(&found.id)).await?;
            if found.work == Work::Backup && !kept.contains(&found.id) {
                removed.push(found.id.clone());
            }
        }
        removed.sort_unstable();
        removed.dedup();
        let pruned = Pruned { backups: removed, objects: unused.len() as u64, bytes: unused.values().sum(), running };
        let remove = |sha256: [u8; DIGEST_BYTES]| async move {
            claim.check()?;
            self.delete(&object_path(&sha256)).await
        };
        stream::iter(unused.into_keys()).map(remove).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await?;
        Ok(pruned)
    }

    /// The finished backups that stay, and those that go.
    async fn divide(
        &self,
        retention: &Retention,
        abandoned: &[FoundClaim],
        live: &[FoundClaim],
    ) -> Result<(Vec<String>, Vec<String>)> {
        let mut finished = self.finished_ids().await?;
        let named = match retention {
            Retention::Newest(count) => {
                let kept = finished.split_off(finished.len().saturating_sub(*count));
                return Ok((kept, finished));
            }
            Retention::AllBut(named) => named,
        };
        for id in named.iter().filter(|id| !finished.contains(id)) {
            if live.iter().any(|found| found.id == *id) {
                return Err(Error::conflict(format!("backup {id} is running, or was until a few minutes ago")));
            } else if !abandoned.iter().any(|found| found.id == *id) {
                return Err(self.no_backup(id));
            }
        }
        Ok(finished.into_iter().partition(|id| !named.contains(id)))
    }
}
