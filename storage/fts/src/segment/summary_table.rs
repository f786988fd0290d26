//! Finding a frequent token's summary and postings with one hash lookup. Tantivy's dictionaries
//! would take a chain of cache misses for each column, which is most of a short search.
//!
//! A record is the token's length (1 byte) and bytes, and then varints: its number of documents,
//! where its postings are in each column, and its summary's length; and last the summary. A slot
//! of the table is a `u64` with the end of the token's CRC-32 above the record's offset plus one.

use prost::encoding::{decode_varint, encode_varint};
use tantivy::directory::OwnedBytes;
use tantivy::postings::TermInfo;

use super::TermInfos;
use super::summary::Summary;
use crate::FileError;

const OFFSET_BITS: u32 = 40;
/// A token that finds no free slot this near its own is left out, and summarised when needed.
const PROBES_MAX: usize = 32;

/// The slots that a token may be in, and the tag that its slot has.
fn probe(hash: u32, slots: usize) -> (impl Iterator<Item = usize>, u64) {
    let first = ((u64::from(hash) * slots as u64) >> u32::BITS) as usize;
    ((first..slots).chain(0..first).take(PROBES_MAX), u64::from(hash) & (u64::MAX >> OFFSET_BITS))
}

pub(crate) struct SummaryTable {
    pub slots: OwnedBytes,
    pub records: OwnedBytes,
}

impl SummaryTable {
    pub fn get(&self, token: &[u8], columns: usize) -> Result<Option<(Summary, TermInfos)>, FileError> {
        let slots = self.slots.as_chunks::<8>().0;
        let (places, tag) = probe(crc32fast::hash(token), slots.len());
        let taken = places.map(|place| u64::from_le_bytes(slots[place])).take_while(|&slot| slot != 0);
        for slot in taken.filter(|slot| slot >> OFFSET_BITS == tag) {
            let offset = (slot & ((1 << OFFSET_BITS) - 1)) as usize;
            let record = self.records.get(offset - 1..).and_then(|record| record.strip_prefix(&[token.len() as u8]));
            if let Some(rest) = record.and_then(|record| record.strip_prefix(token)) {
                return self.read(rest, columns).ok_or(FileError::Damaged("a summary is cut short")).map(Some);
            }
        }
        Ok(None)
    }

    /// `rest` is all that follows the token, up to the end of the records.
    fn read(&self, mut rest: &[u8], columns: usize) -> Option<(Summary, TermInfos)> {
        let mut number = || decode_varint(&mut rest).ok().map(|number| number as usize);
        let (documents, mut infos) = (number()? as u32, TermInfos::new());
        for _ in 0..columns {
            let doc_freq = number()? as u32;
            let mut range = || number().zip(number()).map(|(start, length)| start..start + length);
            infos.push(if doc_freq > 0 {
                Some(TermInfo { doc_freq, postings_range: range()?, positions_range: range()? })
            } else {
                None
            });
        }
        let length = number().filter(|&length| length <= self.records.len())?;
        let start = Some(self.records.len() - rest.len()).filter(|start| start + length <= self.records.len())?;
        Some((Summary::open(self.records.slice(start..start + length), documents).ok()?, infos))
    }
}

#[derive(Default)]
pub(super) struct SummaryTableWriter {
    /// Each token's hash, and its record's offset.
    entries: Vec<(u32, u64)>,
    records_bytes: u64,
}

impl SummaryTableWriter {
    /// The next record. The caller writes them one after another.
    pub fn add(&mut self, token: &[u8], documents: u32, infos: &TermInfos, summary: &[u8]) -> Vec<u8> {
        let mut record = [&[token.len() as u8], token].concat();
        encode_varint(documents.into(), &mut record);
        for info in infos {
            encode_varint(info.as_ref().map_or(0, |info| info.doc_freq.into()), &mut record);
            for range in info.iter().flat_map(|info| [&info.postings_range, &info.positions_range]) {
                [range.start, range.len()].into_iter().for_each(|number| encode_varint(number as u64, &mut record));
            }
        }
        encode_varint(summary.len() as u64, &mut record);
        record.extend_from_slice(summary);
        self.entries.push((crc32fast::hash(token), self.records_bytes));
        self.records_bytes += record.len() as u64;
        record
    }

    pub fn records_bytes(&self) -> u64 {
        self.records_bytes
    }

    pub fn slots(&self) -> Vec<u8> {
        let mut slots = vec![0u64; 2 * self.entries.len()];
        for &(hash, offset) in &self.entries {
            let (mut places, tag) = probe(hash, slots.len());
            if let Some(free) = places.find(|&place| slots[place] == 0) {
                slots[free] = tag << OFFSET_BITS | (offset + 1);
            }
        }
        slots.into_iter().flat_map(u64::to_le_bytes).collect()
    }
}
