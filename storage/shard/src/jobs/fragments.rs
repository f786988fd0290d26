//! The leader's part of an import: index fragments for the rows of a row file.

use bytes::Bytes;
use concord_fts::SourceRow;
use concord_proto::internal::flush::Output;
use concord_proto::internal::{Ingest, ShardTable};

use super::{DEDICATED_LEVEL, Prepared};
use crate::{Fault, ShardView, row_files};

impl ShardView {
    /// Builds a fragment for each tracked index of the table, unless a restore will bring their files.
    /// The command lacks its row file and term.
    pub fn prepare_ingest(&self, at: &ShardTable, row_file: Bytes) -> Result<(Ingest, Prepared), Fault> {
        let ShardTable { epoch, table_id, schema_version, .. } = *at;
        let ingest = Ingest { epoch, table_id, schema_version, ..Ingest::default() };
        if self.state.table(table_id).is_some_and(|table| table.is_restoring()) {
            return Ok((Ingest { restored: true, ..ingest }, Prepared::default()));
        }
        let file = row_files::decode(row_file)?;
        let rows: Vec<_> = file.rows.iter().map(|row| SourceRow { key: &row.key, cells: Some(&row.cells) }).collect();
        let (mut prepared, indexes) = (Prepared::default(), || self.state.levels.of_table(at.table_id));
        let references = prepared.write_file(self, DEDICATED_LEVEL, |writer| {
            indexes().map(|index| writer.add_rows(index.meta(), index.parser(), &rows)).collect()
        })?;
        let fragments =
            indexes().zip(references).map(|(index, reference)| Output { index: Some(index.tracking()), reference });
        Ok((Ingest { fragments: fragments.collect(), ..ingest }, prepared))
    }
}
