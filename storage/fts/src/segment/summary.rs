//! What a search needs to know of a token before it reads the postings: its best documents, and
//! for each window an upper bound of its saturation there. Both are taken over all columns, at
//! weight 1 and the segment's own average length; a search widens them for its statistics.
//!
//! Stored as: its [`Form`] (1 byte); a bound for the documents that are not among the best (`f32`);
//! the byte length of the best documents (`u16`); for each of them, varints of its id and its
//! occurrences in each column; and the bounds.

use std::borrow::Cow;
use std::ops::Range;

use prost::encoding::{decode_varint, encode_varint};
use smallvec::{SmallVec, smallvec};
use tantivy::directory::OwnedBytes;

use super::{Columns, Lengths, TermInfos, WINDOW_DOCS, set_bits};
use crate::score::damping;
use crate::{FileError, TopHits};

/// The usual ten hits, with room for ties and deletes.
const BEST_DOCUMENTS: usize = 16;
/// A bound of `n` says that no saturation in the window is above `n / BOUND_STEPS`. 0 is absence.
pub(crate) const BOUND_STEPS: f64 = 255.0;
const HEADER_BYTES: usize = 7;
/// A token has masks if it is in one document of this many.
const DOCUMENTS_PER_MASKED_MAX: u32 = 16;
/// A token is graded if it is in one document of this many. Each window then has so many high
/// saturations that its bound says little.
const DOCUMENTS_PER_GRADED_MAX: u32 = 6;
/// At most one of a segment's documents in this many is strong.
const DOCUMENTS_PER_STRONG: u32 = 24;
const MASK_BYTES: usize = size_of::<u64>();

/// How the bounds are stored.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Pairs of the distance from the window before, and a bound.
    Sparse,
    /// A byte for each window.
    Dense,
    /// The same, and then for each window a `u64` with its documents that have the token.
    Masked,
    /// The same, and then such masks of its *strong* documents, and a bound for all the others.
    Graded,
}

pub(crate) struct Summary {
    /// The documents that have the token in any column, dead ones too.
    pub documents: u32,
    /// No document but the best has a higher saturation. 0 if there are no others.
    pub rest_bound: f64,
    form: Form,
    bounds: Range<usize>,
    bytes: OwnedBytes,
}

impl Summary {
    pub fn open(bytes: OwnedBytes, documents: u32) -> Result<Self, FileError> {
        let damaged = || FileError::Damaged("a summary is cut short");
        let &[form, r0, r1, r2, r3, b0, b1] = bytes.first_chunk::<HEADER_BYTES>().ok_or_else(damaged)?;
        let bounds_at = HEADER_BYTES + usize::from(u16::from_le_bytes([b0, b1]));
        if bounds_at > bytes.len() {
            return Err(damaged());
        }
        let rest_bound = f32::from_le_bytes([r0, r1, r2, r3]).into();
        let forms = [(Form::Sparse, 0), (Form::Dense, 0), (Form::Masked, 1), (Form::Graded, 2)];
        let (form, masks) = *forms.get(usize::from(form)).ok_or_else(damaged)?;
        let length = (bytes.len() - bounds_at) / (1 + masks * MASK_BYTES);
        Ok(Self { documents, rest_bound, form, bounds: bounds_at..bounds_at + length, bytes })
    }

    /// For each window, the documents that have a very frequent token in any column.
    #[inline]
    pub fn masks(&self) -> Option<&[[u8; 8]]> {
        let masks = self.bytes[self.bounds.end..].as_chunks().0;
        matches!(self.form, Form::Masked | Form::Graded).then(|| &masks[..self.bounds.len()])
    }

    /// For each window, a graded token's strong documents; and a bound for its others.
    pub fn strong(&self) -> Option<(&[[u8; 8]], u8)> {
        let (masks, &[others]) = self.bytes[self.bounds.end..].as_chunks() else { return None };
        (self.form == Form::Graded).then(|| (&masks[self.bounds.len()..], others))
    }

    /// Calls `visit` with each of the best documents, best first, and its occurrences in each
    /// column, until it returns `false`. Returns whether it never did.
    pub fn for_each_best<E>(
        &self,
        columns: usize,
        mut visit: impl FnMut(u32, &[u32]) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let mut encoded = &self.bytes[HEADER_BYTES..self.bounds.start];
        let mut occurrences: SmallVec<[u32; 4]> = smallvec![0; columns];
        while !encoded.is_empty() {
            let mut next = || decode_varint(&mut encoded).unwrap_or_default() as u32;
            let doc = next();
            occurrences.fill_with(next);
            if !visit(doc, &occurrences)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A bound for each of the segment's windows.
    pub fn bounds(&self, windows: usize) -> Cow<'_, [u8]> {
        if self.form != Form::Sparse {
            return Cow::Borrowed(&self.bytes[self.bounds.clone()]);
        }
        let mut bounds = vec![0; windows];
        self.for_each_bound(|window, bound| bounds[window] = bound);
        Cow::Owned(bounds)
    }

    /// Calls `visit(window, bound)` for each window that has the token, and for some that lack it.
    #[inline]
    pub fn for_each_bound(&self, mut visit: impl FnMut(usize, u8)) {
        let (encoded, mut window) = (&self.bytes[self.bounds.clone()], 0);
        if self.form != Form::Sparse {
            return encoded.iter().enumerate().for_each(|(window, &bound)| visit(window, bound));
        }
        for &[distance, bound] in encoded.as_chunks().0 {
            window += usize::from(distance);
            visit(window, bound);
        }
    }
}

/// The share, from 0 up to 1, of a token's greatest possible score that a document earns by the
/// segment's own statistics.
#[inline]
pub(crate) fn stored_saturation(occurrences: &[u32], length: u32, average_length: f64) -> f64 {
    let frequency = f64::from(occurrences.iter().sum::<u32>());
    frequency / (frequency + damping(length.into(), average_length))
}

/// Reads a token's postings, appends its summary to `output`, and returns its number of documents.
pub(crate) fn write(columns: &Columns, lengths: &Lengths, infos: &TermInfos, output: &mut Vec<u8>) -> u32 {
    let width = columns.len();
    let average_length = lengths.average();
    let mut cursor = columns.cursor(infos, 0..width);
    // One more than is kept, as the bound of the rest.
    let mut best = TopHits::<(u32, SmallVec<[u32; 2]>)>::new(BEST_DOCUMENTS + 1);
    let mut occurrences: SmallVec<[u32; 128]> = smallvec![0; WINDOW_DOCS as usize * width];
    let mut bounds: Vec<(usize, u8)> = Vec::new();
    let (mut masks, mut documents) = (Vec::new(), 0);
    let postings: u32 = infos.iter().flatten().map(|info| info.doc_freq).sum();
    let mut grades = (postings >= lengths.documents() / DOCUMENTS_PER_GRADED_MAX).then(Vec::new);

    while let Some(window) = cursor.next_window() {
        let (mut mask, mut highest) = (0u64, 0f64);
        cursor.for_each_in(window, |place, position, list| {
            occurrences[place * width + position] = list.count();
            mask |= 1 << place;
        });
        for place in set_bits(mask) {
            let doc = window as u32 * WINDOW_DOCS + place as u32;
            let counts = &mut occurrences[place * width..][..width];
            let share = stored_saturation(counts, lengths.total(doc), average_length);
            highest = highest.max(share);
            grades.iter_mut().for_each(|grades| grades.push(bound_of(share)));
            best.offer(share, || (doc, SmallVec::from_slice(counts)));
            counts.iter_mut().for_each(|count| *count = 0);
        }
        documents += mask.count_ones();
        bounds.push((window, bound_of(highest)));
        masks.push(mask);
    }

    let best = best.into_sorted();
    let start = output.len();
    output.push(0);
    output.extend(best.get(BEST_DOCUMENTS).map_or(0.0, |next| (next.score as f32).next_up()).to_le_bytes());
    output.extend([0, 0]);
    for (doc, counts) in best.iter().take(BEST_DOCUMENTS).map(|hit| &hit.key) {
        [doc].into_iter().chain(counts).for_each(|&number| encode_varint(number.into(), output));
    }
    let best_bytes = (output.len() - start - HEADER_BYTES) as u16;
    output[start + HEADER_BYTES - 2..][..2].copy_from_slice(&best_bytes.to_le_bytes());
    let windows = lengths.documents().div_ceil(WINDOW_DOCS) as usize;
    output[start] = write_bounds(&bounds, windows, output) as u8;
    if output[start] == Form::Dense as u8
        && documents >= WINDOW_DOCS.max(lengths.documents() / DOCUMENTS_PER_MASKED_MAX)
    {
        output[start] = if grades.is_some() { Form::Graded } else { Form::Masked } as u8;
        let windows_of_masks = || bounds.iter().map(|&(window, _)| window);
        write_masks(windows_of_masks().zip(masks.iter().copied()), windows, output);
        if let Some(grades) = grades {
            let others = bound_of_weak(&grades, lengths.documents() / DOCUMENTS_PER_STRONG);
            let mut are_strong = grades.iter().map(|&grade| u64::from(grade > others));
            let strong = |&mask| set_bits(mask).zip(&mut are_strong).fold(0, |mask, (place, bit)| mask | bit << place);
            write_masks(windows_of_masks().zip(masks.iter().map(strong)), windows, output);
            output.push(others);
        }
    }
    documents
}

fn write_masks(masks: impl Iterator<Item = (usize, u64)>, windows: usize, output: &mut Vec<u8>) {
    let start = output.len();
    output.resize(start + MASK_BYTES * windows, 0);
    let stored = output[start..].as_chunks_mut().0;
    masks.for_each(|(window, mask)| stored[window] = mask.to_le_bytes());
}

/// The lowest bound that no more than `strong_max` of these are above.
fn bound_of_weak(bounds: &[u8], strong_max: u32) -> u8 {
    let (mut counts, mut reached) = ([0u32; 256], 0);
    bounds.iter().for_each(|&bound| counts[usize::from(bound)] += 1);
    let is_too_many = |bound: &u8| {
        reached += counts[usize::from(*bound)];
        reached > strong_max
    };
    (1..=u8::MAX).rev().find(is_too_many).unwrap_or(1)
}

pub(super) fn bound_of(saturation: f64) -> u8 {
    ((saturation * BOUND_STEPS) as u8).saturating_add(1)
}

/// A summary that has only these windows' bounds.
pub(super) fn of_bounds(bounds: &[(usize, u8)], windows: usize) -> Vec<u8> {
    let mut summary = [&[0][..], &1f32.to_le_bytes(), &[0, 0]].concat();
    summary[0] = write_bounds(bounds, windows, &mut summary) as u8;
    summary
}

fn write_bounds(bounds: &[(usize, u8)], windows: usize, output: &mut Vec<u8>) -> Form {
    if bounds.len() > windows / 4 {
        write_dense(bounds, windows, output);
        Form::Dense
    } else {
        write_sparse(bounds, output);
        Form::Sparse
    }
}

fn write_dense(bounds: &[(usize, u8)], windows: usize, output: &mut Vec<u8>) {
    let start = output.len();
    output.resize(start + windows, 0);
    bounds.iter().for_each(|&(window, bound)| output[start + window] = bound);
}

fn write_sparse(bounds: &[(usize, u8)], output: &mut Vec<u8>) {
    let mut last = 0;
    for &(window, bound) in bounds {
        while window - last > usize::from(u8::MAX) {
            output.extend([u8::MAX, 0]);
            last += usize::from(u8::MAX);
        }
        output.extend([(window - last) as u8, bound]);
        last = window;
    }
}
