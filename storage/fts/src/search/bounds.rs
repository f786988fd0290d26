//! Upper bounds of a query's score in each window of a segment, from the bounds that its tokens'
//! summaries hold. Every step rounds up, so no real score is above its window's bound.

use std::borrow::Cow;
use std::ops::Range;

use wide::i16x16;

use super::overlaps::Overlap;
use crate::query::DISTINCT_TERMS_MAX;
use crate::segment::summary::BOUND_STEPS;
use crate::simd::widest;

/// Covers the rounding of floats, which is some million times smaller.
const MARGIN: f64 = 1.0 + 1e-9;

/// The summed bounds are scaled to end here, which leaves each token room to round up in an `i16`.
const STEPS: f64 = (i16::MAX as usize - 4 * DISTINCT_TERMS_MAX - 256) as f64;
/// Windows are passed over in blocks of this many.
const BLOCK_WINDOWS: usize = 32;

/// Where the blocks are too few to tell, every so many windows stand for the others.
const SAMPLE_STEP: usize = 13;

/// Turns a saturation that a summary stored into a bound for this query.
///
/// A stored saturation is `x / (1 + x)`, where `x` is frequency over damping. Weights and another
/// average length multiply `x` by at most `growth`, which gives a concave curve of the stored
/// value. Its tangent lies above it, and is cheap to apply to a whole array.
#[derive(Clone, Copy)]
pub(super) struct Widening {
    growth: f64,
    base: f64,
    slope: f64,
}

impl Widening {
    /// Where the tangent touches: about the saturation of a good hit.
    const TOUCH: f64 = 0.75;

    /// For bounds that were made for this very search.
    pub const NONE: Self = Self { growth: 1.0, base: 0.0, slope: 1.0 };

    pub fn new(growth: f64) -> Self {
        // Below 1 the curve is convex, and its tangent no bound.
        let growth = growth.max(1.0);
        let divisor = 1.0 + (growth - 1.0) * Self::TOUCH;
        let slope = growth / (divisor * divisor);
        Self { growth, base: (growth / divisor - slope) * Self::TOUCH, slope }
    }

    pub fn apply(&self, stored: f64) -> f64 {
        if stored == 0.0 { 0.0 } else { MARGIN * stored / (stored + (1.0 - stored).max(0.0) / self.growth) }
    }
}

/// What one token can add to a score in each window.
pub(super) struct TokenBounds<'s> {
    stored: Cow<'s, [u8]>,
    base: f64,
    step: f64,
}

impl<'s> TokenBounds<'s> {
    /// `ceiling` is the token's score at a saturation of 1.
    pub fn new(stored: Cow<'s, [u8]>, ceiling: f64, widening: Widening) -> Self {
        Self { stored, base: MARGIN * ceiling * widening.base, step: MARGIN * ceiling * widening.slope / BOUND_STEPS }
    }

    #[inline]
    pub fn at(&self, window: usize) -> f64 {
        self.of(self.stored[window])
    }

    #[inline]
    pub fn of(&self, stored: u8) -> f64 {
        match stored {
            0 => 0.0,
            stored => self.base + self.step * f64::from(stored),
        }
    }

    /// Turns a stored bound into whole steps.
    #[inline]
    fn in_steps(&self, steps_per_score: f64) -> impl Fn(u8) -> i16 + use<> {
        let base = (self.base * steps_per_score) as i16 + 2;
        // Whole steps and 256ths apart, so that each product fits in 16 bits.
        let [whole, part] = ((self.step * steps_per_score * 256.0) as u16 + 1).to_be_bytes().map(u16::from);
        move |stored| match u16::from(stored) {
            0 => 0,
            stored => base + (stored * whole + ((stored * part) >> 8)) as i16,
        }
    }
}

/// The bound of the whole query in each window, as small integers that the processor adds and
/// compares many at a time. 0 marks a window without a match.
pub(super) struct WindowBounds {
    first_window: usize,
    sums: Vec<i16>,
    /// The highest sum in each block.
    peaks: Vec<i16>,
    steps_per_score: f64,
}

impl WindowBounds {
    /// Of `tokens`, those that every match has come last, and are marked. A match is only in a
    /// window that is not 0 in `possible`.
    pub fn new<'t>(
        tokens: impl Iterator<Item = (&'t TokenBounds<'t>, bool)> + Clone,
        windows: Range<usize>,
        possible: Option<&[u8]>,
    ) -> Self {
        let steps_per_score =
            STEPS / tokens.clone().map(|(token, _)| token.base + token.step * BOUND_STEPS).sum::<f64>();
        let mut sums = vec![0i16; windows.len().next_multiple_of(BLOCK_WINDOWS)];
        let mut any_required = false;
        for (token, required) in tokens {
            let steps = token.in_steps(steps_per_score);
            let needs_earlier = required && std::mem::replace(&mut any_required, true);
            let pairs = sums.iter_mut().zip(&token.stored[windows.clone()]);
            widest(move || {
                for (sum, &stored) in pairs {
                    let is_lost = (required & (stored == 0)) | (needs_earlier & (*sum == 0));
                    *sum = if is_lost { 0 } else { *sum + steps(stored) };
                }
            });
        }
        if let Some(possible) = possible {
            sums.iter_mut()
                .zip(&possible[windows.clone()])
                .for_each(|(sum, &possible)| *sum *= i16::from(possible != 0));
        }
        Self { first_window: windows.start, peaks: peaks_of(&sums), sums, steps_per_score }
    }

    /// The windows with sums from `lowest` to `highest`, roughly.
    pub fn count_between(&self, lowest: i16, highest: i16) -> usize {
        let sample = self.sums.as_chunks::<BLOCK_WINDOWS>().0.iter().step_by(SAMPLE_STEP).flatten();
        SAMPLE_STEP * sample.map(|&sum| usize::from((sum >= lowest) & (sum <= highest))).sum::<usize>()
    }

    /// Drops the windows with sums above `highest`, and lowers the others where their tokens do not meet.
    pub fn separate(&mut self, overlaps: &[Overlap], highest: i16) {
        self.sums.iter_mut().for_each(|sum| *sum *= i16::from(*sum <= highest));
        // The most that one document gets from the tokens so far.
        let (mut together, mut any_required) = (vec![0i16; self.sums.len()], false);
        for Overlap { lane, meets } in overlaps {
            let steps = lane.bounds.in_steps(self.steps_per_score);
            let must_meet = lane.required && std::mem::replace(&mut any_required, true);
            let own = lane.bounds.stored[self.first_window..].iter().zip(&meets[self.first_window..]);
            let windows = self.sums.iter_mut().zip(&mut together).zip(own);
            widest(move || {
                for ((sum, together), (&stored, &meets)) in windows {
                    let spared = if meets { 0 } else { steps(stored).min(*together) };
                    *together += steps(stored) - spared;
                    *sum = if must_meet & !meets { 0 } else { (*sum - spared).max(0) };
                }
            });
        }
        self.peaks = peaks_of(&self.sums);
    }

    /// The lowest sum of a window that may hold a hit with this score.
    #[inline]
    pub fn needed_for(&self, score: f64) -> i16 {
        ((score * self.steps_per_score) as i16).max(1)
    }

    /// The highest sum of any window.
    pub fn peak(&self) -> i16 {
        self.peaks.iter().fold(0, |highest, &peak| peak.max(highest))
    }

    /// A sum that about `windows` of the best windows reach, or 0 if it takes them all.
    pub fn reached_by(&self, windows: usize) -> i16 {
        let (mut sample, rank): (Vec<i16>, _) = match windows < self.peaks.len() / 2 {
            true => (self.peaks.clone(), windows),
            false => (self.sums.iter().step_by(SAMPLE_STEP).copied().collect(), windows / SAMPLE_STEP),
        };
        if rank >= sample.len() { 0 } else { *sample.select_nth_unstable_by(rank, |a, b| b.cmp(a)).1 }
    }

    /// Calls `visit` in order for the windows with sums from `lowest` to `highest`. It returns the
    /// sum that windows need from then on, and a window before which none is wanted.
    #[inline]
    pub fn for_each_between<E>(
        &self,
        mut lowest: i16,
        highest: i16,
        mut visit: impl FnMut(usize) -> Result<(i16, usize), E>,
    ) -> Result<(), E> {
        let mut next = 0;
        for (number, (block, &peak)) in self.sums.as_chunks::<BLOCK_WINDOWS>().0.iter().zip(&self.peaks).enumerate() {
            let first = self.first_window + number * BLOCK_WINDOWS;
            if peak < lowest || next >= first + BLOCK_WINDOWS {
                continue;
            }
            let unwanted = |&sums: &[i16; 16]| {
                let sums = i16x16::new(sums);
                (sums.simd_lt(i16x16::splat(lowest)) | sums.simd_gt(i16x16::splat(highest))).to_bitmask()
            };
            let mut left =
                u64::from(!block.as_chunks().0.iter().rev().fold(0, |mask, sums| mask << 16 | unwanted(sums)));
            loop {
                left &= u64::MAX << next.saturating_sub(first).min(BLOCK_WINDOWS);
                let Some(&sum) = block.get(left.trailing_zeros() as usize) else { break };
                let window = first + left.trailing_zeros() as usize;
                let (needed, wanted) = if sum >= lowest { visit(window)? } else { (lowest, 0) };
                (lowest, next) = (lowest.max(needed), wanted.max(window + 1));
            }
        }
        Ok(())
    }
}

fn peaks_of(sums: &[i16]) -> Vec<i16> {
    let blocks = sums.as_chunks::<BLOCK_WINDOWS>().0;
    let mut peaks = vec![0; blocks.len()];
    let pairs = peaks.iter_mut().zip(blocks);
    widest(move || {
        for (peak, block) in pairs {
            *peak = block.iter().fold(0, |peak, &sum| sum.max(peak));
        }
    });
    peaks
}
