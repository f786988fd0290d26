//! Making one segment from the live documents of several, without reading their text again.
//! Their documents are interleaved by key, which Tantivy's own merge does only by a stored field.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use concord_codec::KeyRange;
use tantivy::columnar::RowAddr;
use tantivy::postings::FieldSerializer;
use tantivy::termdict::TermMerger;

use super::draft::Draft;
use super::keys::{KeyList, KeyListWriter};
use super::list::{END, List, Positions};
use super::values::Values;
use crate::{FileError, Part, TrackedFtsIndexMeta};

/// The new id of a document that is left out.
const DROPPED: u32 = u32::MAX;

/// What becomes of one part's documents.
struct Renumbering {
    docs: Range<u32>,
    /// From `docs.start` on.
    new_ids: Vec<u32>,
}

/// `parts` are newest first, and each already has its keys dead wherever a newer one has them.
pub(crate) fn merge<'m>(
    meta: &'m TrackedFtsIndexMeta,
    parts: &[Arc<Part>],
    range: &KeyRange,
    keep_deleted: impl Fn(&[u8]) -> bool,
    scratch: &Path,
) -> Result<Draft<'m>, FileError> {
    for part in parts {
        meta.check_schema(&part.segment.meta.tantivy_schema())?;
    }
    let in_range = |part: &Part, keys: &KeyList| keys.within(&part.range().intersection(range));
    let documents = parts.iter().map(|part| (&part.segment.keys, in_range(part, &part.segment.keys)));
    let deletes = parts.iter().map(|part| (&part.segment.deleted_keys, in_range(part, &part.segment.deleted_keys)));
    let renumbering = |(_, docs): (_, Range<u32>)| Renumbering { new_ids: vec![DROPPED; docs.len()], docs };
    let mut renumberings: Vec<Renumbering> = documents.clone().map(renumbering).collect();

    // Lists are numbered in pairs, so that of equal keys the newest part's comes first.
    let lists: Vec<_> = documents.zip(deletes).flat_map(|(documents, deletes)| [documents, deletes]).collect();
    let (mut keys, mut deleted_keys) = (KeyListWriter::default(), KeyListWriter::default());
    let (mut lengths, mut origins) = (Vec::new(), Vec::new());
    for_each_newest(&lists, |key, list, number| {
        let part = &parts[list / 2];
        if list % 2 == 1 {
            if keep_deleted(key) {
                deleted_keys.push(key);
            }
        } else if part.is_live(number) {
            let renumbering = &mut renumberings[list / 2];
            renumbering.new_ids[(number - renumbering.docs.start) as usize] = keys.len();
            keys.push(key);
            origins.push(RowAddr { segment_ord: (list / 2) as u32, row_id: number });
            lengths.extend((0..meta.col_ids().len()).map(|position| part.segment.lengths.get(number, position)));
        }
    });
    let values = Values::merge(&parts.iter().map(|part| &part.segment.values).collect::<Vec<_>>(), origins)?;
    Draft::new(meta, keys, deleted_keys, &lengths, values, Some(scratch), |position, serializer| {
        Ok(merge_column(parts, &renumberings, position, serializer)?)
    })
    .map(Draft::lasting)
}

/// Cuts `range` into pieces, each with at most `documents_max` of the parts' live documents.
pub fn cut_evenly(parts: &[Arc<Part>], range: &KeyRange, documents_max: u64) -> Vec<KeyRange> {
    let documents: u64 = parts.iter().map(|part| u64::from(part.rows())).sum();
    let mut cuts = vec![range.start.clone()];
    if documents > documents_max {
        let each = documents.div_ceil(documents.div_ceil(documents_max.max(1)));
        let lists: Vec<_> =
            parts.iter().map(|part| (&part.segment.keys, part.segment.keys.within(part.range()))).collect();
        let mut seen = 0;
        for_each_newest(&lists, |key, list, number| {
            if parts[list].is_live(number) {
                if seen > 0 && seen % each == 0 {
                    cuts.push(key.to_vec());
                }
                seen += 1;
            }
        });
    }
    cuts.push(range.end.clone());
    cuts.windows(2).map(|ends| KeyRange::new(&ends[0], &ends[1])).collect()
}

/// Calls `visit(key, list, number in it)` for each key in order, from the first list that has it.
fn for_each_newest(lists: &[(&KeyList, Range<u32>)], mut visit: impl FnMut(&[u8], usize, u32)) {
    let nonempty = lists.iter().enumerate().filter(|(_, (_, numbers))| !numbers.is_empty());
    let mut heads: BinaryHeap<_> =
        nonempty.map(|(list, (keys, numbers))| Reverse((keys.key(numbers.start), list, numbers.start))).collect();
    let mut last = Vec::new();
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((key, list, number)) = &mut *head;
        if *key != last {
            visit(key, *list, *number);
            last.clone_from(key);
        }
        let (keys, numbers) = &lists[*list];
        *number += 1;
        if *number < numbers.end {
            keys.read_key(*number, key);
        } else {
            PeekMut::pop(head);
        }
    }
}

/// One part's postings of one term, under the new document ids.
struct Source<'r> {
    list: List<'r>,
    positions: Positions<'r>,
    renumbering: &'r Renumbering,
}

impl Source<'_> {
    /// Moves past dropped documents, and returns the new id of the one that it stops at.
    #[inline]
    fn settle(&mut self) -> u32 {
        let Renumbering { docs, new_ids } = self.renumbering;
        while self.list.doc < docs.end {
            match new_ids[(self.list.doc - docs.start) as usize] {
                DROPPED => self.list.advance(),
                new_id => return new_id,
            }
        }
        END
    }
}

fn merge_column(
    parts: &[Arc<Part>],
    renumberings: &[Renumbering],
    position: usize,
    serializer: &mut FieldSerializer,
) -> io::Result<()> {
    let inputs = parts.iter().zip(renumberings).filter(|(_, renumbering)| !renumbering.docs.is_empty());
    let inputs: Vec<_> = inputs.map(|(part, renumbering)| (&part.segment.columns[position], renumbering)).collect();
    let mut terms = TermMerger::new(inputs.iter().map(|(column, _)| column.terms.stream()).collect::<Result<_, _>>()?);
    let source =
        |&(_, renumbering): &(_, _)| Source { list: List::new(), positions: Positions::default(), renumbering };
    let mut sources: Vec<Source> = inputs.iter().map(source).collect();
    let (mut heads, mut gaps) = (BinaryHeap::new(), Vec::new());
    while terms.advance() {
        for (number, info) in terms.current_segment_ords_and_term_infos() {
            let ((column, renumbering), source) = (inputs[number], &mut sources[number]);
            source.list.open(&column.postings, &info);
            source.list.seek(renumbering.docs.start);
            source.positions = column.positions(&info);
            heads.extend(Some(source.settle()).filter(|&doc| doc != END).map(|doc| Reverse((doc, number))));
        }
        if heads.is_empty() {
            continue;
        }
        serializer.new_term(terms.key(), 0, true)?;
        while let Some(Reverse((mut doc, number))) = heads.pop() {
            let others = heads.peek().map_or(END, |Reverse((doc, _))| *doc);
            let source = &mut sources[number];
            while doc < others {
                gaps.clear();
                source.positions.for_each_gap(&mut source.list, |gap| gaps.push(gap));
                serializer.write_doc(doc, gaps.len() as u32, &gaps);
                source.list.advance();
                doc = source.settle();
            }
            if doc != END {
                heads.push(Reverse((doc, number)));
            }
        }
        serializer.close_term()?;
    }
    Ok(())
}
