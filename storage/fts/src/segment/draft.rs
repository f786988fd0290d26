//! A segment that is being made, by a build or by a merge, and its way into a file.

use std::io::Write;
use std::path::Path;

use concord_codec::KeyRange;
use concord_proto::internal::{Extent, SegmentContents, TantivyFile};
use smallvec::smallvec;
use tantivy::columnar::ColumnarWriter;
use tantivy::directory::{OwnedBytes, TerminatingWrite};
use tantivy::fieldnorm::FieldNormsSerializer;
use tantivy::index::SegmentComponent;
use tantivy::postings::{FieldSerializer, InvertedIndexSerializer};
use tantivy::schema::Field;
use tantivy::store::{Compressor, StoreWriter};
use tantivy::termdict::TermMerger;
use tantivy::{Directory, Index, IndexSettings, TantivyError};

use super::keys::KeyListWriter;
use super::pairs::Commonest;
use super::summary_table::SummaryTableWriter;
use super::{Columns, Lengths, SegmentDirectory, TermInfos, Values, summary};
use crate::{FileError, FileWriter, SegmentInfo, TrackedFtsIndexMeta};

/// A token with fewer postings has no stored summary: one is made when a search needs it.
const SUMMARISED_POSTINGS_MIN: u32 = 64;

pub(crate) struct Draft<'m> {
    meta: &'m TrackedFtsIndexMeta,
    directory: SegmentDirectory,
    keys: KeyListWriter,
    deleted_keys: KeyListWriter,
    lengths: Lengths,
    values: OwnedBytes,
    is_lasting: bool,
}

impl<'m> Draft<'m> {
    /// Writes the Tantivy segment. `write_column` gets each column's position in turn, and gives
    /// the serializer its terms in order.
    pub(super) fn new(
        meta: &'m TrackedFtsIndexMeta,
        keys: KeyListWriter,
        deleted_keys: KeyListWriter,
        lengths: &[u32],
        values: Vec<u8>,
        scratch: Option<&Path>,
        mut write_column: impl FnMut(usize, &mut FieldSerializer) -> Result<(), FileError>,
    ) -> Result<Self, FileError> {
        let lengths = Lengths::new(lengths, meta.col_ids().len());
        let (directory, values) = (SegmentDirectory::new(scratch), OwnedBytes::new(values));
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
        Ok(Self { meta, directory, keys, deleted_keys, lengths, values, is_lasting: false })
    }

    /// For a segment that will be searched for long, and so is worth more summaries.
    pub(super) fn lasting(self) -> Self {
        Self { is_lasting: true, ..self }
    }

    /// A small lasting segment, such as each of a table's many shards has, stores summaries of rarer
    /// tokens, so that a table needs about as many made anew for a search however it is cut.
    fn summarised_postings_min(&self) -> u32 {
        if self.is_lasting { self.keys.len() / 8192 } else { u32::MAX }.clamp(8, SUMMARISED_POSTINGS_MIN)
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
            values: file.section(&self.values)?,
            column_tokens: self.lengths.totals.clone(),
            ..SegmentContents::default()
        };
        for (path, bytes) in self.directory.files() {
            contents
                .tantivy_files
                .push(TantivyFile { name: path.display().to_string(), extent: file.section(&bytes)? });
        }
        let values = Values::open(self.values.clone(), Default::default())?;
        for col_id in values.col_ids()? {
            let extent = values.sort(col_id)?.map(|order| file.section(&order)).transpose()?;
            contents.value_orders.extend(extent.flatten().map(|extent| (col_id, extent)));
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
        let mut tokens = TermMerger::new(columns.iter().map(|column| column.terms.stream()).collect::<Result<_, _>>()?);
        let (mut table, offset) = (SummaryTableWriter::default(), file.written());
        let (mut encoded, mut commonest) = (Vec::new(), Commonest::default());
        while tokens.advance() {
            let mut infos: TermInfos = smallvec![None; columns.len()];
            tokens.current_segment_ords_and_term_infos().for_each(|(position, info)| infos[position] = Some(info));
            if infos.iter().flatten().map(|info| info.doc_freq).sum::<u32>() < self.summarised_postings_min() {
                continue;
            }
            encoded.clear();
            let documents = summary::write(&columns, &self.lengths, &infos, &mut encoded);
            file.section(&table.add(tokens.key(), documents, &infos, &encoded))?;
            if self.is_lasting {
                commonest.offer(tokens.key(), documents, &infos, &self.lengths);
            }
        }
        for (pair, summary) in commonest.summaries(&columns, &self.lengths) {
            file.section(&table.add(&pair, 0, &smallvec![None; columns.len()], &summary))?;
        }
        contents.summaries = Some(Extent { offset, length: table.records_bytes() });
        contents.summary_slots = file.section(&table.slots())?;
        Ok(())
    }
}
