//! A node's folder of row files: imported rows, which travel beside the log entry that names them.
//!
//! A row file cannot be made anew, so it stays for as long as its shard's log may have that entry.
//! Whoever is about to append one holds the file; after that, the log's last index bounds the entry's.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use concord_codec::Corrupt;
use concord_proto::Newer;
use concord_proto::internal::{FileInfo, RowFile};
use parking_lot::Mutex;
use prost::Message;
use tempfile::NamedTempFile;

use crate::Fault;

/// The version of [`RowFile`].
pub const ROW_FILE_FORMAT: u32 = 1;
/// Lets the entry arrive for a file that was sent ahead of it, which would otherwise be fetched again.
const ARRIVAL_TIME: Duration = Duration::from_secs(3);
const DAMAGED: Corrupt = Corrupt("row file");

/// A shard's id and a file's.
type Name = (u64, u64);

struct Slot {
    holds: usize,
    /// Changes with every hold.
    held_at: Instant,
    /// No entry above this index names the file.
    last_index: u64,
}

impl Slot {
    fn new() -> Self {
        Self { holds: 0, held_at: Instant::now(), last_index: u64::MAX }
    }
}

pub struct RowFiles {
    folder: PathBuf,
    slots: Mutex<HashMap<Name, Slot>>,
}

/// Keeps a row file, whether it is here yet or not.
pub struct RowFileHold {
    files: Arc<RowFiles>,
    shard_id: u64,
    info: FileInfo,
}

/// A row file that nobody held at one moment. What is done to it is void if it was held since.
pub struct IdleRowFile {
    name: Name,
    held_at: Instant,
}

pub(crate) fn decode(data: Bytes) -> Result<RowFile, Fault> {
    let length = data.len();
    let file = RowFile::decode(data)?;
    Newer::check_format("a row file", file.format, ROW_FILE_FORMAT)?;
    Newer::check_whole("a row file", &file, length)?;
    let is_sound = file.format == ROW_FILE_FORMAT && file.rows.is_sorted_by(|a, b| a.key < b.key);
    if is_sound { Ok(file) } else { Err(DAMAGED.into()) }
}

impl RowFiles {
    pub(crate) fn open(folder: &Path) -> io::Result<Arc<Self>> {
        fs::create_dir_all(folder)?;
        let parse = |name: &str| {
            let (shard_id, id) = name.strip_suffix(".rows")?.split_once('-')?;
            Some((shard_id.parse().ok()?, u64::from_str_radix(id, 16).ok()?))
        };
        let mut slots = HashMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.file_name().to_str().and_then(parse) {
                Some(name) => drop(slots.insert(name, Slot::new())),
                None => fs::remove_file(entry.path())?,
            }
        }
        Ok(Arc::new(Self { folder: folder.to_owned(), slots: Mutex::new(slots) }))
    }

    fn path(&self, (shard_id, id): Name) -> PathBuf {
        self.folder.join(format!("{shard_id}-{id:016x}.rows"))
    }

    pub fn hold(self: &Arc<Self>, shard_id: u64, info: FileInfo) -> RowFileHold {
        let mut slots = self.slots.lock();
        let slot = slots.entry((shard_id, info.id)).or_insert_with(Slot::new);
        *slot = Slot { holds: slot.holds + 1, ..Slot::new() };
        RowFileHold { files: self.clone(), shard_id, info }
    }

    /// The file's bytes, verified.
    pub fn read(&self, shard_id: u64, info: &FileInfo) -> Result<Bytes, Fault> {
        let data = fs::read(self.path((shard_id, info.id)))?;
        verify(info, &data).map(|()| data.into())
    }

    pub fn idle(&self) -> Vec<IdleRowFile> {
        let slots = self.slots.lock();
        let idle = slots.iter().filter(|(_, slot)| slot.holds == 0 && slot.held_at.elapsed() >= ARRIVAL_TIME);
        idle.map(|(&name, slot)| IdleRowFile { name, held_at: slot.held_at }).collect()
    }

    pub fn bytes(&self, file: &IdleRowFile) -> u64 {
        fs::metadata(self.path(file.name)).map_or(0, |metadata| metadata.len())
    }

    /// Takes the last index that the log had after the file was idle. Returns how far the log must
    /// be purged for the file to go.
    pub fn needed_until(&self, file: &IdleRowFile, last_index: u64) -> Option<u64> {
        let mut slots = self.slots.lock();
        let slot = slots.get_mut(&file.name).filter(|slot| slot.held_at == file.held_at)?;
        slot.last_index = slot.last_index.min(last_index);
        Some(slot.last_index)
    }

    pub fn remove(&self, file: &IdleRowFile) -> io::Result<()> {
        let (mut slots, path) = (self.slots.lock(), self.path(file.name));
        if slots.get(&file.name).is_none_or(|slot| slot.held_at != file.held_at) {
            return Ok(());
        }
        // Freeing a large file is slow, and happens when its last handle goes: after the lock.
        let handle = File::open(&path);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => slots.remove(&file.name),
        };
        drop(slots);
        drop(handle);
        Ok(())
    }
}

fn verify(info: &FileInfo, data: &[u8]) -> Result<(), Fault> {
    if (data.len() as u64, crc32fast::hash(data)) == (info.bytes, info.crc32) { Ok(()) } else { Err(DAMAGED.into()) }
}

impl IdleRowFile {
    pub fn shard_id(&self) -> u64 {
        self.name.0
    }
}

impl RowFileHold {
    fn path(&self) -> PathBuf {
        self.files.path((self.shard_id, self.info.id))
    }

    /// Whether a sound copy is here, and would be after a power cut.
    pub fn is_here(&self) -> Result<bool, Fault> {
        let is_sound = self.files.read(self.shard_id, &self.info).is_ok();
        if is_sound {
            File::open(&self.files.folder)?.sync_all()?;
        }
        Ok(is_sound)
    }

    /// Verifies the bytes, and stores them durably.
    pub fn write(&self, data: &[u8]) -> Result<(), Fault> {
        verify(&self.info, data)?;
        let mut temporary = NamedTempFile::new_in(&self.files.folder)?;
        temporary.write_all(data)?;
        temporary.as_file().sync_all()?;
        temporary.persist(self.path()).map_err(io::Error::from)?;
        Ok(File::open(&self.files.folder)?.sync_all()?)
    }
}

impl Drop for RowFileHold {
    fn drop(&mut self) {
        self.files.slots.lock().entry((self.shard_id, self.info.id)).and_modify(|slot| slot.holds -= 1);
    }
}
