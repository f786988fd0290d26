//! The rows' values, column by column, for filters, sorting and counts. They are in Tantivy's
//! columnar format under their column ids, and need no schema. Each is read as a *code*, a number
//! that sorts as the values of its column in this segment do. Beside each column are its
//! documents in that order, so that a narrow filter or a sort need not look at the others.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use concord_codec::Corrupt;
use concord_codec::cells::{self, Cell, HIDDEN_COL_ID};
use concord_codec::ordered::Ordered;
use foldhash::HashMap;
use parking_lot::Mutex;
use tantivy::columnar::column_values::{
    CodecType, ColumnValues, load_u64_based_column_values, serialize_u64_based_column_values,
};
use tantivy::columnar::{
    BytesColumn, Column, ColumnarReader, ColumnarWriter, DynamicColumn, MonotonicallyMappableToU64, RowAddr,
    ShuffleMergeOrder, TermOrdHit, merge_columnar,
};
use tantivy::directory::{FileSlice, OwnedBytes};
use tantivy::fastfield::{AliveBitSet, write_alive_bitset};

use crate::{FileError, SourceRow};

/// Longer text would double the size of the file, so it is read from the row when it is needed.
const TEXT_BYTES_MAX: usize = 128;
/// Stands for such text. It is not UTF-8, and sorts after all that is.
const LONG_TEXT: &[u8] = &[0xff];
/// A column is prose if one value in this many is long. A filter or a sort on it reads many rows
/// anyway, so all of its text counts as long.
const VALUES_PER_LONG_MAX: usize = 3;
/// About so many rows are looked at to find out.
const SAMPLED_ROWS: usize = 512;

pub(super) struct ValuesWriter {
    columns: ColumnarWriter,
    names: HashMap<i64, String>,
    prose_col_ids: Vec<i64>,
}

impl ValuesWriter {
    pub fn new(rows: &[SourceRow<'_>]) -> Result<Self, Corrupt> {
        let mut counts: BTreeMap<i64, (usize, usize)> = BTreeMap::new();
        for row in rows.iter().step_by(1 + rows.len() / SAMPLED_ROWS).filter_map(|row| row.cells) {
            cells::for_each(row, |col_id, cell| {
                let (long, all) = counts.entry(col_id).or_default();
                *long += usize::from(matches!(cell, Cell::Text(text) if text.len() > TEXT_BYTES_MAX));
                *all += 1;
            })?;
        }
        counts.retain(|_, (long, all)| *long * VALUES_PER_LONG_MAX >= *all);
        Ok(Self { columns: Default::default(), names: HashMap::default(), prose_col_ids: counts.into_keys().collect() })
    }

    pub fn push(&mut self, doc: u32, col_id: i64, cell: Cell) {
        if col_id == HIDDEN_COL_ID {
            return;
        }
        let name = self.names.entry(col_id).or_insert_with(|| col_id.to_string());
        match Ordered::from(cell) {
            Ordered::Text(text) if text.len() > TEXT_BYTES_MAX || self.prose_col_ids.contains(&col_id) => {
                self.columns.record_bytes(doc, name, LONG_TEXT)
            }
            Ordered::Text(text) => self.columns.record_bytes(doc, name, text.as_bytes()),
            // Tantivy keeps signed numbers as they are, and changes the type of others.
            Ordered::Number(code) => self.columns.record_numerical(doc, name, i64::from_u64(u64::from_be_bytes(code))),
        }
    }

    pub fn encode(mut self, documents: u32) -> io::Result<Vec<u8>> {
        let mut encoded = Vec::new();
        self.columns.serialize(documents, None, &mut encoded).map(|()| encoded)
    }
}

pub(crate) struct Values {
    reader: ColumnarReader,
    orders: BTreeMap<i64, OwnedBytes>,
    opened: Mutex<HashMap<i64, Arc<ValueColumn>>>,
}

impl Values {
    pub fn open(bytes: OwnedBytes, orders: BTreeMap<i64, OwnedBytes>) -> io::Result<Self> {
        Ok(Self { reader: ColumnarReader::open(FileSlice::new(Arc::new(bytes)))?, orders, opened: Mutex::default() })
    }

    /// The values of `documents`, in that order. Each names one of `sources`, and a document in it.
    pub(super) fn merge(sources: &[&Values], documents: Vec<RowAddr>) -> io::Result<Vec<u8>> {
        let readers: Vec<_> = sources.iter().map(|values| &values.reader).collect();
        let mut kept: Vec<_> =
            readers.iter().map(|reader| tantivy::BitSet::with_max_value(reader.num_docs())).collect();
        documents.iter().for_each(|from| _ = kept[from.segment_ord as usize].insert(from.row_id));
        let read_only = |kept| {
            let mut encoded = Vec::new();
            write_alive_bitset(kept, &mut encoded)?;
            Ok(Some(AliveBitSet::open(OwnedBytes::new(encoded)).bitset().clone()))
        };
        let alive_bitsets = kept.iter().map(read_only).collect::<io::Result<_>>()?;
        let (order, mut encoded) =
            (ShuffleMergeOrder { new_row_id_to_old_row_id: documents, alive_bitsets }, Vec::new());
        merge_columnar(&readers, &[], order.into(), &mut encoded).map(|()| encoded)
    }

    /// One that no document has is all NULL.
    pub fn column(&self, col_id: i64) -> Result<Arc<ValueColumn>, FileError> {
        if let Some(column) = self.opened.lock().get(&col_id) {
            return Ok(column.clone());
        }
        let found = self.reader.read_columns(&col_id.to_string())?;
        let (codes, texts) = match found.first().map(|handle| handle.open()).transpose()? {
            None => (Column::build_empty_column(self.reader.num_docs()), None),
            Some(DynamicColumn::I64(numbers)) => (numbers.to_u64_monotonic(), None),
            Some(DynamicColumn::Bytes(texts)) => (texts.ords().clone(), Some(texts)),
            Some(_) => return Err(FileError::Damaged("a column of values has an unknown type")),
        };
        let long_code = texts.as_ref().map(|texts| texts.dictionary().term_ord(LONG_TEXT)).transpose()?.flatten();
        let order = self.orders.get(&col_id).cloned().map(load_u64_based_column_values::<u64>).transpose()?;
        let valued = codes.values.num_vals() as usize;
        if order.as_ref().is_some_and(|order| order.num_vals() as usize != valued) {
            return Err(FileError::Damaged("a column's order does not fit its values"));
        }
        let column = Arc::new(ValueColumn { codes, texts, long_code, order, valued });
        Ok(self.opened.lock().entry(col_id).or_insert(column).clone())
    }

    pub(super) fn col_ids(&self) -> Result<Vec<i64>, FileError> {
        let col_id =
            |(name, _): (String, _)| name.parse().map_err(|_| FileError::Damaged("a column of values has no id"));
        self.reader.iter_columns()?.map(col_id).collect()
    }

    /// A column's order as it is stored; `None` if it is that of all the documents.
    pub(super) fn sort(&self, col_id: i64) -> Result<Option<Vec<u8>>, FileError> {
        let (column, documents) = (self.column(col_id)?, self.reader.num_docs());
        let mut coded: Vec<_> = (0..documents).filter_map(|doc| Some((column.code(doc)?, doc))).collect();
        if coded.len() == documents as usize && coded.is_sorted() {
            return Ok(None);
        }
        coded.sort_unstable();
        let (order, mut encoded): (Vec<u64>, _) = (coded.into_iter().map(|(_, doc)| doc.into()).collect(), Vec::new());
        let codecs = [CodecType::Bitpacked, CodecType::BlockwiseLinear];
        serialize_u64_based_column_values(&&order[..], &codecs, &mut encoded)?;
        Ok(Some(encoded))
    }

    /// Calls `visit(document, column id, ordered form)` for each value. Long text has no form here.
    pub fn for_each(&self, mut visit: impl FnMut(u32, i64, Option<&[u8]>)) -> Result<(), FileError> {
        for col_id in self.col_ids()? {
            let column = self.column(col_id)?;
            let codes = (0..column.valued).map(|place| column.code(column.doc_at(place))).collect::<Option<Vec<_>>>();
            let codes =
                codes.filter(|codes| codes.is_sorted()).ok_or(FileError::Damaged("a column's order is wrong"))?;
            column.for_each_value(&codes, |place, value| {
                visit(column.doc_at(place), col_id, Some(value).filter(|_| Some(codes[place]) != column.long_code))
            })?;
        }
        Ok(())
    }
}

pub(crate) struct ValueColumn {
    codes: Column<u64>,
    /// Of a text column: a code is a place in it.
    texts: Option<BytesColumn>,
    /// The code that stands for any long text, and says nothing of its order.
    pub long_code: Option<u64>,
    order: Option<Arc<dyn ColumnValues<u64>>>,
    /// How many documents have a value, and so a *place* in the order.
    pub valued: usize,
}

impl ValueColumn {
    /// `None` for NULL.
    #[inline]
    pub fn code(&self, doc: u32) -> Option<u64> {
        self.codes.first(doc)
    }

    #[inline]
    pub fn doc_at(&self, place: usize) -> u32 {
        self.order.as_ref().map_or(place as u32, |order| order.get_val(place as u32) as u32)
    }

    /// Whether each document's place is its id.
    pub fn ascends(&self) -> bool {
        self.order.is_none()
    }

    /// The first place whose code is not below this one.
    pub fn place_from(&self, code: u128) -> usize {
        let (mut low, mut high) = (0, self.valued);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.code(self.doc_at(middle)).is_some_and(|own| code > own.into()) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    }

    /// Those of long text, which are the last.
    pub fn long_places(&self) -> Range<usize> {
        self.long_code.map_or(self.valued, |code| self.place_from(code.into()))..self.valued
    }

    /// The lowest code of a value that is not below `bytes`. It may be above all that there are.
    pub fn lowest_code_from(&self, bytes: &[u8]) -> io::Result<u128> {
        let Some(texts) = &self.texts else {
            let start = std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0));
            return Ok(u128::from(u64::from_be_bytes(start)) + u128::from(bytes.len() > start.len()));
        };
        let (TermOrdHit::Exact(code) | TermOrdHit::Next(code)) = texts.dictionary().term_ord_or_next(bytes)?;
        Ok(code.min(texts.num_terms() as u64).into())
    }

    /// Calls `visit` with the place and the ordered form of each of `codes`, which must not descend.
    pub fn for_each_value(&self, codes: &[u64], mut visit: impl FnMut(usize, &[u8])) -> Result<(), FileError> {
        let Some(texts) = &self.texts else {
            codes.iter().enumerate().for_each(|(place, code)| visit(place, &code.to_be_bytes()));
            return Ok(());
        };
        let mut places = 0..;
        let found = texts.dictionary().sorted_ords_to_term_cb(codes, |text| visit(places.next().unwrap_or(0), text))?;
        if found { Ok(()) } else { Err(FileError::Damaged("a column of values lacks a text")) }
    }
}
