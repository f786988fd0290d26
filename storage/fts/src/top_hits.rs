//! Keeping the best hits: highest score first, and equal scores in key order.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// A hit. Within a segment the key is a document id, as documents are in key order.
#[derive(Clone, Debug)]
pub struct ScoredKey<K> {
    pub score: f64,
    pub key: K,
}

impl<K: Ord> Ord for ScoredKey<K> {
    /// The better hit is the lesser.
    fn cmp(&self, other: &Self) -> Ordering {
        other.score.total_cmp(&self.score).then_with(|| self.key.cmp(&other.key))
    }
}

impl<K: Ord> PartialOrd for ScoredKey<K> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: Ord> PartialEq for ScoredKey<K> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<K: Ord> Eq for ScoredKey<K> {}

/// The best hits so far.
#[derive(Debug)]
pub struct TopHits<K> {
    limit: usize,
    /// The first hits, until there are `limit` of them.
    first: Vec<ScoredKey<K>>,
    /// From then on. The worst hit is on top.
    heap: BinaryHeap<ScoredKey<K>>,
    floor: f64,
}

impl<K: Ord> TopHits<K> {
    pub fn new(limit: usize) -> Self {
        let floor = if limit == 0 { f64::INFINITY } else { 0.0 };
        Self { limit, first: Vec::with_capacity(limit.min(128)), heap: BinaryHeap::new(), floor }
    }

    /// No hit that scores below this can be among the best. One that equals it may, by its key.
    #[inline]
    pub fn floor(&self) -> f64 {
        self.floor
    }

    /// Notes that `limit` real hits score at least this.
    pub fn raise_floor(&mut self, floor: f64) {
        self.floor = self.floor.max(floor);
    }

    /// Keeps the hit if it is among the best. `key` is called only if it may be.
    #[inline]
    pub fn offer(&mut self, score: f64, key: impl FnOnce() -> K) {
        if score < self.floor {
            return;
        }
        let hit = ScoredKey { score, key: key() };
        match self.heap.peek_mut() {
            Some(mut worst) if hit < *worst => *worst = hit,
            Some(_) => return,
            None => self.first.push(hit),
        }
        if self.first.len() == self.limit {
            self.heap = std::mem::take(&mut self.first).into();
        }
        if let Some(worst) = self.heap.peek() {
            self.floor = self.floor.max(worst.score);
        }
    }

    /// The hit that a new one must beat, once there are `limit`.
    #[inline]
    pub fn worst(&self) -> Option<&ScoredKey<K>> {
        self.heap.peek()
    }

    /// Best first.
    pub fn into_sorted(self) -> Vec<ScoredKey<K>> {
        let mut hits = if self.heap.is_empty() { self.first } else { self.heap.into_vec() };
        hits.sort_unstable();
        hits
    }
}
