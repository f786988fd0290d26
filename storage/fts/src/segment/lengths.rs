//! The exact number of tokens in each column of each document. A document's lengths lie side by
//! side, in two bytes each unless the segment has a longer column.

use tantivy::directory::OwnedBytes;

use crate::FileError;

pub(crate) struct Lengths {
    bytes: OwnedBytes,
    wide: bool,
    documents: u32,
    /// For each column, over all documents.
    pub totals: Vec<u64>,
}

impl Lengths {
    /// `lengths` has `columns` values for each document.
    pub fn new(lengths: &[u32], columns: usize) -> Self {
        let wide = lengths.iter().any(|&length| length > u32::from(u16::MAX));
        let bytes: Vec<u8> = match wide {
            true => lengths.iter().flat_map(|length| length.to_le_bytes()).collect(),
            false => lengths.iter().flat_map(|&length| (length as u16).to_le_bytes()).collect(),
        };
        let total = |column| lengths.iter().skip(column).step_by(columns).map(|&length| u64::from(length)).sum();
        let documents = (lengths.len() / columns) as u32;
        Self { bytes: OwnedBytes::new(bytes), wide, documents, totals: (0..columns).map(total).collect() }
    }

    pub fn open(bytes: OwnedBytes, documents: u32, totals: Vec<u64>) -> Result<Self, FileError> {
        let values = documents as usize * totals.len();
        if bytes.len() != 2 * values && bytes.len() != 4 * values {
            return Err(FileError::Damaged("its column lengths do not fit its documents"));
        }
        Ok(Self { wide: bytes.len() > 2 * values, bytes, documents, totals })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn documents(&self) -> u32 {
        self.documents
    }

    #[inline]
    pub fn get(&self, doc: u32, position: usize) -> u32 {
        let number = doc as usize * self.totals.len() + position;
        match self.wide {
            true => u32::from_le_bytes(self.bytes.as_chunks().0[number]),
            false => u16::from_le_bytes(self.bytes.as_chunks().0[number]).into(),
        }
    }

    /// The tokens in all of a document's columns.
    #[inline]
    pub fn total(&self, doc: u32) -> u32 {
        (0..self.totals.len()).map(|position| self.get(doc, position)).sum()
    }

    /// The mean of [`Self::total`].
    pub fn average(&self) -> f64 {
        self.totals.iter().sum::<u64>() as f64 / f64::from(self.documents)
    }
}
