//! The leader's part in restoring index files: it copies them to the new table's keys, and tokenises nothing.

use std::collections::HashMap;

use concord_codec::KeyRange;
use concord_codec::key::KeyHead;
use concord_fts::FileError;
use concord_proto::internal::{AttachFiles, AttachRequest, FileInfo, FileReference, IndexFiles};
use concord_proto::v1::{BackupIndex, BackupReference, FtsTrackedIndexMeta};

use super::{DEDICATED_LEVEL, Prepared};
use crate::levels::narrow;
use crate::{ReadError, ShardView, TrackedIndex};

/// Makes the copies for one request, each once.
struct Copier<'r> {
    view: &'r ShardView,
    request: &'r AttachRequest,
    head: KeyHead,
    range: KeyRange,
    /// By place in the request's files.
    copies: HashMap<u32, FileInfo>,
    prepared: Prepared,
}

impl ShardView {
    /// Copies the request's files, which this node must have. The command lacks its term.
    pub fn prepare_attach(&self, request: &AttachRequest) -> Result<(AttachFiles, Prepared), ReadError> {
        let at = request.at.unwrap_or_default();
        let (head, range) = (KeyHead::of(at.table_id), KeyRange::new(&request.start_key, &request.end_key));
        let mut copier =
            Copier { view: self, request, head, range, copies: HashMap::new(), prepared: Prepared::default() };
        let files = &self.engine().files;
        let indexes = files.unless_tampered(files.notice_tampering(), || {
            self.state.levels.of_table(at.table_id).map(|index| copier.index(index)).collect::<Result<Vec<_>, _>>()
        })?;
        let attach = AttachFiles {
            epoch: at.epoch,
            table_id: at.table_id,
            schema_version: at.schema_version,
            leader_term: 0,
            start_key: request.start_key.clone(),
            end_key: request.end_key.clone(),
            indexes,
        };
        Ok((attach, copier.prepared))
    }
}

impl Copier<'_> {
    fn index(&mut self, index: &TrackedIndex) -> Result<IndexFiles, ReadError> {
        let (request, parser_type) = (self.request, index.parser().versioned_name());
        let wanted = FtsTrackedIndexMeta::from(index.meta());
        let source_table = |saved: &BackupIndex| {
            let tracked = saved.tracked.as_ref()?;
            let is_alike = FtsTrackedIndexMeta { table_id: wanted.table_id, ..tracked.clone() } == wanted;
            (is_alike && saved.parser_type == parser_type).then_some(tracked.table_id)
        };
        let found = request.indexes.iter().find_map(|saved| Some((saved, source_table(saved)?)));
        let mut files = IndexFiles { index: Some(index.tracking()), parser_type, ..IndexFiles::default() };
        // An index that was made during the backup is in only its later pieces.
        let Some((saved, table_id)) = found else {
            return Ok(IndexFiles { unbuilt_from: Some(request.start_key.clone()), ..files });
        };
        for reference in &saved.references {
            files.references.extend(self.reference(index, reference, table_id)?);
        }
        let unbuilt = saved.unbuilt_from.as_ref().map(|from| self.head.range(from, KeyHead::END_TAIL));
        let unbuilt = unbuilt.map(|unbuilt| unbuilt.intersection(&self.range)).filter(|unbuilt| !unbuilt.is_empty());
        Ok(IndexFiles { unbuilt_from: unbuilt.map(|unbuilt| unbuilt.start.into()), ..files })
    }

    /// `None` if it has no keys in the request's range.
    fn reference(
        &mut self,
        index: &TrackedIndex,
        saved: &BackupReference,
        source_table: i64,
    ) -> Result<Option<FileReference>, ReadError> {
        let BackupReference { level, run, documents, deleted_keys, bytes, narrowed, .. } = *saved;
        let (start_key, end_key) = (self.head.key(&saved.start_key).into(), self.head.key(&saved.end_key).into());
        let whole =
            FileReference { file: None, start_key, end_key, level, run, documents, deleted_keys, bytes, narrowed };
        let Some(reference) = narrow(&whole, &self.range) else { return Ok(None) };
        let file = self.copy(saved.file, source_table)?;
        let segment = self.view.engine().files.get(&file)?.segment(index.meta())?;
        if documents != u64::from(segment.documents())
            || deleted_keys.max(bytes) > file.bytes
            || level > DEDICATED_LEVEL
        {
            return Err(FileError::Damaged("it is not the file that its reference describes").into());
        }
        Ok(Some(FileReference { file: Some(file), ..reference }))
    }

    fn copy(&mut self, place: u32, source_table: i64) -> Result<FileInfo, ReadError> {
        if let Some(&copy) = self.copies.get(&place) {
            return Ok(copy);
        }
        let info = self.request.files.get(place as usize).ok_or(FileError::Damaged("it was not sent"))?;
        let (original, output) = (self.view.engine().files.get(info)?, self.view.engine().files.create()?);
        let copy = self.prepared.keep(original.copy_to_table(&KeyHead::of(source_table), &self.head, output)?)?;
        self.copies.insert(place, copy);
        Ok(copy)
    }
}
