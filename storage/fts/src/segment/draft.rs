//! A segment that is being made, by a build or by a merge, and its way into a file.

use std::io::Write;
use std::path::Path;

use concord_codec::KeyRange;
use concord_proto::internal::{SegmentContents, TantivyFile};
use smallvec::smallvec;
use tantivy::columnar::ColumnarWriter;
use tantivy::directory::TerminatingWrite;
use tantivy::fieldnorm::FieldNormsSerializer;
use tantivy::index::SegmentComponent;
use tantivy::postings::{FieldSerializer, InvertedIndexSerializer, TermInfo};
use tantivy::schema::Field;
use tantivy::store::{Compressor, StoreWriter};
use tantivy::termdict::{TermDictionaryBuilder, TermMerger};
use tantivy::{Directory, Index, IndexSettings, TantivyError};

use super::keys::KeyListWriter;
use super::{Columns, Lengths, SegmentDirectory, TermInfos, summary};
use crate::{FileError, FileWriter, SegmentInfo, TrackedFtsIndexMeta};

pub(crate) struct Draft<'m> {
    meta: &'m TrackedFtsIndexMeta,
    directory: SegmentDirectory,
    keys: KeyListWriter,
    deleted_keys: KeyListWriter,
    lengths: Lengths,
}

impl<'m> Draft<'m> {
    /// Writes the Tantivy segment. `write_column` gets each column's position in turn, and gives
    /// the serializer its terms in order.
    pub(super) fn new(
        meta: &'m TrackedFtsIndexMeta,
        keys: KeyListWriter,
        deleted_keys: KeyListWriter,
        lengths: &[u32],
        scratch: Option<&Path>,
        mut write_column: impl FnMut(usize, &mut FieldSerializer) -> Result<(), FileError>,
    ) -> Result<Self, FileError> {
        let lengths = Lengths::new(lengths, meta.col_ids().len());
        let directory = SegmentDirectory::new(scratch);
        let index = Index::create(directory.clone(), meta.tantivy_schema(), IndexSettings::default())?;
        let segment = index.new_segment().with_max_doc(keys.len());

        let mut serializer = InvertedIndexSerializer::open(&segment)?;
        for (position, &tokens) in lengths.totals.iter().enumerate() {
            let mut column = serializer.new_field(Field::from_field_id(position as u32), tokens, None)?;
            write_column(position, &mut column)?;
            column.close()?;
        }
        serializer.close()?;

        // Tantivy's reader wants these three, though we put nothing in them.
        let open = |component| segment.open_write(component).map_err(TantivyError::from);
        FieldNormsSerializer::from_write(open(SegmentComponent::FieldNorms)?)?.close()?;
        StoreWriter::new(open(SegmentComponent::Store)?, Compressor::None, 0, false)?.close()?;
        let mut fast_fields = open(SegmentComponent::FastFields)?;
        ColumnarWriter::default().serialize(keys.len(), None, &mut fast_fields)?;
        fast_fields.terminate()?;

        let mut metas = index.load_metas()?;
        metas.segments.push(segment.meta().clone());
        directory.atomic_write("meta.json".as_ref(), &serde_json::to_vec(&metas).map_err(std::io::Error::from)?)?;
        Ok(Self { meta, directory, keys, deleted_keys, lengths })
    }

    /// Adds the segment to a file, unless it has neither documents nor deleted keys.
    pub fn write_to(self, file: &mut FileWriter<impl Write>) -> Result<Option<SegmentInfo>, FileError> {
        let spans = [self.keys.span(), self.deleted_keys.span()].into_iter().flatten();
        let Some(range) = spans.reduce(|a, b| KeyRange { start: a.start.min(b.start), end: a.end.max(b.end) }) else {
            return Ok(None);
        };
        let start = file.written();
        let key = self.meta.key();
        let mut contents = SegmentContents {
            table_id: key.table_id,
            index_id: key.index_id,
            keys: file.section(&self.keys.encode())?,
            deleted_keys: file.section(&self.deleted_keys.encode())?,
            lengths: file.section(self.lengths.bytes())?,
            column_tokens: self.lengths.totals.clone(),
            ..SegmentContents::default()
        };
        for (path, bytes) in self.directory.files() {
            contents
                .tantivy_files
                .push(TantivyFile { name: path.display().to_string(), extent: file.section(&bytes)? });
        }
        self.write_summaries(file, &mut contents)?;
        file.list(contents);
        let (documents, deleted_keys) = (self.keys.len().into(), self.deleted_keys.len().into());
        Ok(Some(SegmentInfo { range, documents, deleted_keys, bytes: file.written() - start }))
    }

    fn write_summaries(
        &self,
        file: &mut FileWriter<impl Write>,
        contents: &mut SegmentContents,
    ) -> Result<(), FileError> {
        let columns = Columns::open(self.directory.clone(), self.meta)?;
        let mut tokens =
            TermMerger::new(columns.iter().map(|column| column.terms().stream()).collect::<Result<_, _>>()?);
        let mut dictionary = TermDictionaryBuilder::create(Vec::new())?;
        let mut section = file.section(&[])?.unwrap_or_default();
        let mut encoded = Vec::new();
        while tokens.advance() {
            let mut infos: TermInfos = smallvec![None; columns.len()];
            tokens.current_segment_ords_and_term_infos().for_each(|(position, info)| infos[position] = Some(info));
            if infos.iter().flatten().map(|info| info.doc_freq).sum::<u32>() < summary::STORED_POSTINGS_MIN {
                continue;
            }
            encoded.clear();
            let doc_freq = summary::write(&columns, &self.lengths, &infos, &mut encoded)?;
            file.section(&encoded)?;
            let postings_range = section.length as usize..section.length as usize + encoded.len();
            section.length = postings_range.end as u64;
            dictionary.insert(tokens.key(), &TermInfo { doc_freq, postings_range, positions_range: 0..0 })?;
        }
        contents.summaries = Some(section);
        contents.summary_dictionary = file.section(&dictionary.finish()?)?;
        Ok(())
    }
}
