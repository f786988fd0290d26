//! A node's folder of index files.
//!
//! A file is used only once it is whole, synced and verified. One that no shard lists stays
//! for as long as it is held by a transfer, or pinned for a proposal that is not yet decided.
//! Open files are mapped, so one that is changed or removed behind the node's back is verified again.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use concord_fts::{FileError, IndexFile};
use concord_proto::Newer;
use concord_proto::internal::FileInfo;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::{Fault, ReadError};

const EXTENSION: &str = "fts";
/// Frees a file whose leader gave up before it proposed.
const PIN_TIME_MAX: Duration = Duration::from_secs(30);
/// A restart forgets pins, so files found then get this long for their proposals to be applied.
const PIN_TIME_AFTER_RESTART: Duration = Duration::from_secs(5);
/// Linux can cache a file that is written in such pieces in huge pages, which makes searches of it faster.
const PIECE_BYTES: usize = 2 << 20;
const DECIDED_REMEMBERED: usize = 1024;

#[derive(Default)]
struct Slot {
    opened: Option<Arc<IndexFile>>,
    watch: Option<WatchDescriptor>,
    pin: Option<Pin>,
}

struct Pin {
    /// The shard and the term of the proposal that will list the file.
    proposal: Option<(u64, u64)>,
    until: Instant,
}

#[derive(Default)]
struct Registry {
    on_disk: HashMap<u64, Slot>,
    holds: HashMap<u64, usize>,
    /// A slow copy can arrive after its proposal was applied, and must not be pinned then.
    decided: VecDeque<u64>,
}

impl Registry {
    fn is_pinned(&self, id: u64) -> bool {
        let pin = self.on_disk.get(&id).and_then(|slot| slot.pin.as_ref());
        self.holds.contains_key(&id) || pin.is_some_and(|pin| Instant::now() < pin.until)
    }
}

/// The index files of all shards on a node.
pub struct FileStore {
    folder: PathBuf,
    registry: Mutex<Registry>,
    /// Locked while its events are taken in. `None` where the system has no watcher to spare.
    watcher: Option<Mutex<Inotify>>,
    tamperings: AtomicU64,
    newer: OnceLock<Newer>,
}

impl FileStore {
    pub(crate) fn open(folder: &Path) -> io::Result<Arc<Self>> {
        fs::create_dir_all(folder)?;
        let mut registry = Registry::default();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let stem = path.file_stem().filter(|_| path.extension() == Some(EXTENSION.as_ref()));
            match stem.and_then(|stem| u64::from_str_radix(stem.to_str()?, 16).ok()) {
                Some(id) => {
                    let pin = Pin { proposal: None, until: Instant::now() + PIN_TIME_AFTER_RESTART };
                    registry.on_disk.insert(id, Slot { pin: Some(pin), ..Slot::default() });
                }
                None => fs::remove_file(path)?,
            }
        }
        let watcher = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC);
        let watcher = watcher
            .inspect_err(|error| tracing::warn!(%error, "cannot watch the index files for changes"))
            .ok()
            .map(Mutex::new);
        Ok(Arc::new(Self {
            folder: folder.to_owned(),
            registry: Mutex::new(registry),
            watcher,
            tamperings: AtomicU64::new(0),
            newer: OnceLock::new(),
        }))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn path(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id:016x}.{EXTENSION}"))
    }

    /// Opens and verifies a file, and watches it from before that.
    fn verify(&self, path: &Path, info: &FileInfo) -> (Result<Arc<IndexFile>, FileError>, Option<WatchDescriptor>) {
        let changes = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_MOVE_SELF;
        let watch = self.watcher.as_ref().and_then(|watcher| watcher.lock().add_watch(path, changes).ok());
        let opened = IndexFile::open(path, info).map(Arc::new);
        if let Err(FileError::NewerFormat(format)) = &opened {
            self.newer.get_or_init(|| Newer::new(format!("an index file of format {format}")));
        }
        (opened, watch)
    }

    /// The first sound file that was found to have a newer format.
    pub(crate) fn newer(&self) -> Option<&Newer> {
        self.newer.get()
    }

    /// Closes the files that something else has touched, and returns how often that has happened.
    pub fn notice_tampering(&self) -> u64 {
        if let Some(watcher) = self.watcher.as_ref().map(Mutex::lock) {
            while let Ok(events) = watcher.read_events() {
                let lost_events = events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW));
                for slot in self.registry.lock().on_disk.values_mut() {
                    if slot
                        .watch
                        .take_if(|watch| lost_events || events.iter().any(|event| event.wd == *watch))
                        .is_some()
                    {
                        slot.opened = None;
                        self.tamperings.fetch_add(1, Ordering::SeqCst);
                    }
                }
            }
        }
        self.tamperings()
    }

    /// Runs work that reads files. If any was touched after [`Self::notice_tampering`] returned `since`,
    /// whatever came of the work is void: its result, its error, and even a decoder's panic.
    pub fn unless_tampered<T, E: From<ReadError>>(
        &self,
        since: u64,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let done = self.blaming_tampering(since, work)?;
        if self.notice_tampering() == since { Ok(done) } else { Err(ReadError::Tampered.into()) }
    }

    /// The same for a step that [`Self::unless_tampered`] will follow. It looks only if the step fails,
    /// as looking is a system call.
    pub fn blaming_tampering<T, E: From<ReadError>>(
        &self,
        since: u64,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let ended = catch_unwind(AssertUnwindSafe(work));
        if !matches!(ended, Ok(Ok(_))) && self.notice_tampering() != since {
            return Err(ReadError::Tampered.into());
        }
        ended.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// What [`Self::notice_tampering`] last returned.
    pub(crate) fn tamperings(&self) -> u64 {
        self.tamperings.load(Ordering::SeqCst)
    }

    /// Whether [`Self::get`] would succeed without touching the disk.
    pub fn is_open(&self, id: u64) -> bool {
        self.registry.lock().on_disk.get(&id).is_some_and(|slot| slot.opened.is_some())
    }

    /// The file, verified the first time. A damaged one is removed, and so counts as missing.
    pub fn get(&self, info: &FileInfo) -> Result<Arc<IndexFile>, ReadError> {
        match self.registry.lock().on_disk.get(&info.id) {
            Some(Slot { opened: Some(file), .. }) => return Ok(file.clone()),
            Some(_) => {}
            None => return Err(ReadError::MissingFile(info.id)),
        }
        let (opened, watch) = self.verify(&self.path(info.id), info);
        let mut registry = self.registry.lock();
        let Some(slot) = registry.on_disk.get_mut(&info.id) else { return Err(ReadError::MissingFile(info.id)) };
        match opened {
            Ok(file) => {
                slot.watch = watch;
                Ok(slot.opened.get_or_insert(file).clone())
            }
            Err(error) if is_loss(&error) => slot.opened.clone().ok_or_else(|| {
                tracing::warn!(%error, file = %self.path(info.id).display(), "discarding an index file");
                registry.on_disk.remove(&info.id);
                drop(fs::remove_file(self.path(info.id)));
                ReadError::MissingFile(info.id)
            }),
            Err(error) => Err(error.into()),
        }
    }

    /// Starts a file. Dropping it before [`IncomingFile::commit`] leaves nothing behind.
    pub fn create(self: &Arc<Self>) -> io::Result<IncomingFile> {
        Ok(IncomingFile { store: self.clone(), temporary: NamedTempFile::new_in(&self.folder)?, unwritten: Vec::new() })
    }

    /// Keeps these files, whether they are here yet or not, until the result is dropped.
    pub fn hold(self: &Arc<Self>, ids: impl IntoIterator<Item = u64>) -> FileHold {
        let ids: Vec<u64> = ids.into_iter().collect();
        let mut registry = self.registry.lock();
        ids.iter().for_each(|&id| *registry.holds.entry(id).or_default() += 1);
        FileHold { store: self.clone(), ids }
    }

    /// Keeps a file until the proposal that a shard's leader makes in `term` is decided.
    pub fn pin(&self, id: u64, shard_id: u64, term: u64) {
        let mut registry = self.registry.lock();
        if !registry.decided.contains(&id)
            && let Some(slot) = registry.on_disk.get_mut(&id)
        {
            slot.pin = Some(Pin { proposal: Some((shard_id, term)), until: Instant::now() + PIN_TIME_MAX });
        }
    }

    /// The proposal that names these files was applied, or refused.
    pub(crate) fn decide(&self, ids: impl Iterator<Item = u64>) {
        let mut registry = self.registry.lock();
        for id in ids {
            registry.on_disk.entry(id).and_modify(|slot| slot.pin = None);
            registry.decided.truncate(DECIDED_REMEMBERED);
            registry.decided.push_front(id);
        }
    }

    /// A shard has applied an entry of `term`, so no proposal of an earlier one can succeed.
    pub fn decide_before_term(&self, shard_id: u64, term: u64) {
        for slot in self.registry.lock().on_disk.values_mut() {
            slot.pin.take_if(|pin| pin.proposal.is_some_and(|proposal| proposal.0 == shard_id && proposal.1 < term));
        }
    }

    pub(crate) fn unpinned(&self) -> HashSet<u64> {
        let registry = self.registry.lock();
        registry.on_disk.keys().copied().filter(|&id| !registry.is_pinned(id)).collect()
    }

    /// Unlinks files, unless they were pinned meanwhile. Views that have one mapped keep reading it.
    pub(crate) fn remove(&self, ids: HashSet<u64>) -> io::Result<()> {
        for id in ids {
            let mut registry = self.registry.lock();
            if registry.is_pinned(id) {
                continue;
            }
            // Freeing a large file is slow, and happens when its last handle goes: after the lock.
            let handles = (registry.on_disk.remove(&id), File::open(self.path(id)));
            let removed = fs::remove_file(self.path(id));
            drop(registry);
            drop(handles);
            removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }
}

fn is_loss(error: &FileError) -> bool {
    match error {
        FileError::Io(error) => error.kind() == io::ErrorKind::NotFound,
        other => matches!(other, FileError::Damaged(_)),
    }
}

/// A file that is being built or received.
pub struct IncomingFile {
    store: Arc<FileStore>,
    temporary: NamedTempFile,
    /// Less than a piece.
    unwritten: Vec<u8>,
}

impl IncomingFile {
    /// For a file from outside the cluster. [`Self::commit`] takes a newer format to mean that this
    /// node is too old, and so stops it.
    pub fn check(&mut self, info: &FileInfo) -> Result<(), Fault> {
        self.flush()?;
        Ok(IndexFile::open(self.temporary.path(), info).map(drop)?)
    }

    /// Verifies and syncs the file, and adds it to the store. It is safe there while the hold lasts.
    pub fn commit(mut self, info: &FileInfo) -> Result<FileHold, Fault> {
        self.flush()?;
        let Self { store, temporary, .. } = self;
        temporary.as_file().sync_all()?;
        let (hold, path) = (store.hold([info.id]), store.path(info.id));
        temporary.persist(&path).map_err(io::Error::from)?;
        let (opened, watch) = store.verify(&path, info);
        let opened = Some(opened.inspect_err(|_| drop(fs::remove_file(&path)))?);
        let mut registry = store.registry.lock();
        let slot = registry.on_disk.entry(info.id).or_default();
        (slot.opened, slot.watch) = (opened, watch);
        drop(registry);
        File::open(&store.folder)?.sync_all()?;
        Ok(hold)
    }
}

impl Write for IncomingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(PIECE_BYTES - self.unwritten.len())];
        self.unwritten.extend_from_slice(taken);
        if self.unwritten.len() == PIECE_BYTES {
            self.flush()?;
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.temporary.write_all(&self.unwritten);
        self.unwritten.clear();
        written
    }
}

/// Keeps files from being removed.
pub struct FileHold {
    store: Arc<FileStore>,
    ids: Vec<u64>,
}

impl Drop for FileHold {
    fn drop(&mut self) {
        let holds = &mut self.store.registry.lock().holds;
        for id in &self.ids {
            match holds.get_mut(id) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(holds.remove(id)),
            }
        }
    }
}
