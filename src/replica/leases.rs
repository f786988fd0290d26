//! What a node keeps for clients between their calls, until they release it or fall silent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use concord_shard::PinnedPiece;
use parking_lot::Mutex;

use super::restore::Upload;
use crate::{Error, ErrorKind, Result};

/// A pinned view keeps old rows and files on disk, so a client that died must not keep it for long.
const LEASE_IDLE_TIME_MAX: Duration = Duration::from_secs(300);
/// Of each kind.
const LEASES_MAX: usize = 64;

pub(crate) fn lease_is_lost() -> Error {
    Error::new(ErrorKind::NotFound, "the lease has expired, or its node has stopped; begin the piece again")
}

#[derive(Default)]
pub(crate) struct Leases {
    pub(super) pins: Leased<PinnedPiece>,
    pub(super) uploads: Leased<Mutex<Upload>>,
}

impl Leases {
    pub fn release(&self, id: u64) {
        self.pins.keep_if(|other, _| other != id);
        self.uploads.keep_if(|other, _| other != id);
    }

    pub fn expire(&self) {
        self.pins.keep_if(|_, idle| idle < LEASE_IDLE_TIME_MAX);
        self.uploads.keep_if(|_, idle| idle < LEASE_IDLE_TIME_MAX);
    }
}

/// Values by lease id, each with the time of its last use.
pub(super) struct Leased<T>(Mutex<HashMap<u64, (Arc<T>, Instant)>>);

impl<T> Default for Leased<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Leased<T> {
    pub fn grant(&self, value: T) -> Result<u64> {
        let (id, mut leases) = (rand::random::<u64>(), self.0.lock());
        if leases.len() >= LEASES_MAX {
            return Err(Error::exhausted(format!("the node serves {LEASES_MAX} backups or restores; retry later")));
        }
        leases.insert(id, (Arc::new(value), Instant::now()));
        Ok(id)
    }

    pub fn renew(&self, id: u64) -> Result<Arc<T>> {
        let mut leases = self.0.lock();
        let (value, used) = leases.get_mut(&id).ok_or_else(lease_is_lost)?;
        *used = Instant::now();
        Ok(value.clone())
    }

    fn keep_if(&self, keep: impl Fn(u64, Duration) -> bool) {
        self.0.lock().retain(|&id, (_, used)| keep(id, used.elapsed()));
    }
}
