//! The index file: one segment for each index in it, a table of contents, and a footer with the
//! contents' length, the format and a magic number. A file never changes. Its checksum is kept
//! by whoever refers to it, and is verified when it is opened.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use concord_codec::KeyRange;
use concord_codec::key::KeyHead;
use concord_proto::internal::{Extent, FileContents, FileInfo, SegmentContents};
use prost::Message;
use tantivy::directory::OwnedBytes;

use crate::segment::{self, SourceRow};
use crate::{FileError, Parser, Part, Segment, TrackedFtsIndexMeta};

const FORMAT: u32 = 1;
const MAGIC: &[u8; 8] = b"CNCRDFTS";
const FOOTER_BYTES: usize = 16;

/// An open file, mapped or in memory.
pub struct IndexFile {
    bytes: OwnedBytes,
    /// The bytes before the table of contents.
    body_bytes: usize,
    contents: FileContents,
}

impl IndexFile {
    /// The format that this build reads and writes.
    pub const FORMAT: u32 = FORMAT;

    /// Maps a file, and checks all of it against `expected`.
    pub fn open(path: &Path, expected: &FileInfo) -> Result<Self, FileError> {
        let bytes = map(&File::open(path)?)?;
        if bytes.len() as u64 != expected.bytes || crc32fast::hash(&bytes) != expected.crc32 {
            return Err(FileError::Damaged("its size or checksum is wrong"));
        }
        Self::parse(bytes)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, FileError> {
        Self::parse(OwnedBytes::new(bytes))
    }

    fn parse(bytes: OwnedBytes) -> Result<Self, FileError> {
        let Some((body, &[l0, l1, l2, l3, f0, f1, f2, f3, ref magic @ ..])) = bytes.split_last_chunk::<FOOTER_BYTES>()
        else {
            return Err(FileError::Damaged("it is too short"));
        };
        let format = u32::from_le_bytes([f0, f1, f2, f3]);
        if magic != MAGIC {
            return Err(FileError::Damaged("it has no footer"));
        } else if format != FORMAT {
            return Err(FileError::NewerFormat(format));
        }
        let start = body.len().checked_sub(u32::from_le_bytes([l0, l1, l2, l3]) as usize);
        let parsed = start.and_then(|start| Some((start, FileContents::decode(&body[start..]).ok()?)));
        let (body_bytes, contents) = parsed.ok_or(FileError::Damaged("its table of contents cannot be read"))?;
        Ok(Self { bytes, body_bytes, contents })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Opens an index's segment, if it has the fields that the tracked layout needs.
    pub fn segment(&self, meta: &TrackedFtsIndexMeta) -> Result<Segment, FileError> {
        let key = meta.key();
        let mut segments = self.contents.segments.iter();
        let contents = segments.find(|segment| (segment.table_id, segment.index_id) == (key.table_id, key.index_id));
        Segment::open(contents.ok_or(FileError::NoSegment(key))?, meta, |extent| self.section(extent))
    }

    /// Starts a copy in which the segments of the table `from` belong to the table `to`. Keys name
    /// their table only in the shared prefix of each key list, so every section keeps its place.
    pub fn copy_to_table<W: Write>(&self, from: &KeyHead, to: &KeyHead, output: W) -> Result<FileWriter<W>, FileError> {
        let (mut writer, mut heads) = (FileWriter::new(output), Vec::new());
        for segment in self.contents.segments.iter().filter(|segment| segment.table_id == from.table_id()) {
            for extent in [segment.keys, segment.deleted_keys] {
                let head = segment::KeyList::open(self.section(extent)?)?.locate_head(from.bytes())?;
                heads.extend(head.map(|head| extent.unwrap_or_default().offset as usize + head));
            }
            writer.list(SegmentContents { table_id: to.table_id(), ..segment.clone() });
        }
        heads.sort_unstable();
        let (body, mut copied) = (&self.bytes[..self.body_bytes], 0);
        let overlap = || FileError::Damaged("its sections overlap");
        for head in heads {
            writer.section(body.get(copied..head).ok_or_else(overlap)?)?;
            writer.section(to.bytes())?;
            copied = head + to.bytes().len();
        }
        writer.section(body.get(copied..).ok_or_else(overlap)?)?;
        Ok(writer)
    }

    fn section(&self, extent: Option<Extent>) -> Result<OwnedBytes, FileError> {
        let Extent { offset, length } = extent.unwrap_or_default();
        let end = offset.checked_add(length).filter(|&end| end <= self.bytes.len() as u64);
        Ok(self.bytes.slice(offset as usize..end.ok_or(FileError::Damaged("a section lies outside it"))? as usize))
    }
}

#[allow(unsafe_code)]
pub(crate) fn map(file: &File) -> io::Result<OwnedBytes> {
    // SAFETY: mapped files are written once, before this call, in a folder that the node has locked.
    let mapped = unsafe { memmap2::Mmap::map(file)? };
    Ok(OwnedBytes::new(mapped))
}

/// What a written segment holds.
#[derive(Clone, Debug)]
pub struct SegmentInfo {
    /// Of its documents and deleted keys together.
    pub range: KeyRange,
    pub documents: u64,
    pub deleted_keys: u64,
    pub bytes: u64,
}

/// Writes a file from start to end.
pub struct FileWriter<W> {
    output: W,
    written: u64,
    checksum: crc32fast::Hasher,
    contents: FileContents,
}

impl<W: Write> FileWriter<W> {
    pub fn new(output: W) -> Self {
        Self { output, written: 0, checksum: crc32fast::Hasher::new(), contents: FileContents::default() }
    }

    /// Adds a segment of these rows, whose keys must ascend. Adds nothing for no rows.
    pub fn add_rows(
        &mut self,
        meta: &TrackedFtsIndexMeta,
        parser: Parser,
        rows: &[SourceRow<'_>],
    ) -> Result<Option<SegmentInfo>, FileError> {
        segment::build(meta, parser, rows)?.write_to(self)
    }

    /// Adds a segment of the live documents that `parts` have in `range`. Their deleted keys are
    /// kept where `keep_deleted` says so. Large pieces wait in unnamed files in `scratch`.
    pub fn add_merged(
        &mut self,
        meta: &TrackedFtsIndexMeta,
        parts: &[Arc<Part>],
        range: &KeyRange,
        keep_deleted: impl Fn(&[u8]) -> bool,
        scratch: &Path,
    ) -> Result<Option<SegmentInfo>, FileError> {
        segment::merge(meta, parts, range, keep_deleted, scratch)?.write_to(self)
    }

    /// Ends the file, and returns the output with the file's size and checksum.
    pub fn finish(mut self, id: u64) -> io::Result<(W, FileInfo)> {
        let contents = self.contents.encode_to_vec();
        let footer = [&(contents.len() as u32).to_le_bytes()[..], &FORMAT.to_le_bytes(), MAGIC].concat();
        self.section(&[contents, footer].concat())?;
        self.output.flush()?;
        Ok((self.output, FileInfo { id, bytes: self.written, crc32: self.checksum.finalize() }))
    }

    pub(crate) fn section(&mut self, bytes: &[u8]) -> io::Result<Option<Extent>> {
        self.output.write_all(bytes)?;
        self.checksum.update(bytes);
        let extent = Extent { offset: self.written, length: bytes.len() as u64 };
        self.written += extent.length;
        Ok(Some(extent))
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    pub(crate) fn list(&mut self, segment: SegmentContents) {
        self.contents.segments.push(segment);
    }
}
