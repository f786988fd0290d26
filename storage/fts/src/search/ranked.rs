//! The pruning top-k loop.
//!
//! The tokens' best documents give a first floor, and often the whole answer to one word. Then the
//! windows with the highest bounds are searched, to raise the floor, and last those others whose
//! bounds still reach it. Inside a window this is MaxScore: the weightiest token first, and a
//! document is dropped once the remaining tokens cannot lift it to the floor.

use concord_proto::v1::MatchMode;
use tantivy::schema::IndexRecordOption;

use super::PartSearch;
use super::bounds::{TokenBounds, Widening, WindowBounds};
use super::token::Token;
use crate::score::K1;
use crate::segment::summary::stored_saturation;
use crate::segment::{TokenCursor, WINDOW_DOCS, set_bits};
use crate::{FileError, INDEX_COLUMNS_MAX, Part, ScoredKey, Scorer, TopHits};

const WINDOW: usize = WINDOW_DOCS as usize;
/// The first pass takes this many windows for each hit that is asked for.
const FIRST_PASS_WINDOWS_PER_HIT: usize = 4;

/// The part's best documents, among those that score at least `floor`.
pub(super) fn best(search: &PartSearch, scorer: &Scorer, floor: f64) -> Result<Vec<ScoredKey<u32>>, FileError> {
    let (part, query) = (&*search.part, scorer.query);
    let widening = Widening::new(scorer, &part.segment);
    let mut ceilings = vec![0.0; query.tokens.len()];
    query.words.iter().for_each(|&token| ceilings[token] += scorer.idf[token] * (K1 + 1.0));
    let mut tokens: Vec<_> = search.present().collect();
    tokens.sort_by(|(a, _), (b, _)| ceilings[*b].total_cmp(&ceilings[*a]));

    let mut top = TopHits::new(query.limit());
    top.raise_floor(floor);
    if let Some(&(number, weightiest)) = tokens.first()
        && (tokens.len() == 1 || (query.mode == MatchMode::Any && floor == 0.0))
    {
        let (alone, is_complete) =
            best_alone(part, scorer, number, weightiest, floor, |stored| ceilings[number] * widening.apply(stored));
        if tokens.len() == 1 && is_complete {
            return Ok(alone.into_sorted());
        }
        top.raise_floor(alone.floor());
    }

    let windows = part.segment.windows();
    let lane = |&(number, token): &(usize, _)| Lane::new(number, token, ceilings[number], widening, windows);
    let lanes: Vec<Lane> = tokens.iter().map(lane).collect();
    let bounds = WindowBounds::new(lanes.iter().map(|lane| &lane.bounds), part.windows(), query.mode);
    let mut window_search = WindowSearch::new(part, scorer, lanes, top);
    // A floor from other parts is already that of real hits, so a first pass would gain little.
    let cut = if floor > 0.0 { 0 } else { bounds.reached_by(FIRST_PASS_WINDOWS_PER_HIT * query.limit()) };
    for (lowest, highest) in [(cut, i16::MAX), (0, cut - 1)] {
        let lowest = lowest.max(bounds.needed_for(window_search.top.floor()));
        if lowest <= highest.min(bounds.peak()) {
            window_search.rewind()?;
            bounds.for_each_between(lowest, highest, |window| bounds.needed_for(window_search.visit(window)));
        }
    }
    Ok(window_search.top.into_sorted())
}

/// Scores a token's best documents as if they had no other token, which they score at least. Also
/// says whether no other document could score so well by this token. `bound` widens a saturation.
fn best_alone(
    part: &Part,
    scorer: &Scorer,
    number: usize,
    token: &Token,
    floor: f64,
    bound: impl Fn(f64) -> f64,
) -> (TopHits<u32>, bool) {
    let (lengths, summary) = (&part.segment.lengths, &token.summary);
    let (mut top, average_length) = (TopHits::new(scorer.query.limit()), lengths.average());
    top.raise_floor(floor);
    let read_all = summary.for_each_best(part.segment.columns.len(), |doc, occurrences| {
        let frequency = scorer.query.weigh(|position| occurrences[position]);
        if frequency > 0.0 && part.is_live(doc) {
            let damping = scorer.damping(|position| lengths.get(doc, position));
            top.offer(scorer.score(damping, |token| if token == number { frequency } else { 0.0 }), || doc);
        }
        bound(stored_saturation(occurrences, lengths.total(doc), average_length)) >= top.floor()
    });
    let is_complete = !read_all || summary.rest_bound == 0.0 || bound(summary.rest_bound) < top.floor();
    (top, is_complete)
}

/// One token's way through the windows.
struct Lane<'s> {
    number: usize,
    token: &'s Token,
    bounds: TokenBounds<'s>,
    /// In the current window, what the lanes after this one can add together.
    later: f64,
}

impl<'s> Lane<'s> {
    fn new(number: usize, token: &'s Token, ceiling: f64, widening: Widening, windows: usize) -> Self {
        let bounds = TokenBounds::new(token.summary.bounds(windows), ceiling, widening);
        Self { number, token, bounds, later: 0.0 }
    }
}

/// One token's weighted frequencies in the current window.
#[derive(Clone)]
struct Frequencies {
    /// The places where `values` holds.
    known: u64,
    values: [f64; WINDOW],
}

impl Frequencies {
    #[inline]
    fn get(&self, place: usize) -> f64 {
        if self.known >> place & 1 == 1 { self.values[place] } else { 0.0 }
    }

    #[inline]
    fn add(&mut self, place: usize, frequency: f64) {
        self.values[place] = self.get(place) + frequency;
        self.known |= 1 << place;
    }
}

struct WindowSearch<'s> {
    part: &'s Part,
    scorer: &'s Scorer<'s>,
    /// Weightiest first.
    lanes: Vec<Lane<'s>>,
    /// One for each lane.
    cursors: Vec<TokenCursor>,
    /// By the token's number in the query.
    frequencies: Vec<Frequencies>,
    /// By position in the index.
    weights: [f64; INDEX_COLUMNS_MAX],
    /// Bounds of what the lanes so far add to each candidate.
    partial: [f64; WINDOW],
    top: TopHits<u32>,
}

impl<'s> WindowSearch<'s> {
    fn new(part: &'s Part, scorer: &'s Scorer<'s>, lanes: Vec<Lane<'s>>, top: TopHits<u32>) -> Self {
        let mut weights = [0.0; INDEX_COLUMNS_MAX];
        scorer.query.columns.iter().for_each(|column| weights[column.position] = column.weight);
        let frequencies = vec![Frequencies { known: 0, values: [0.0; WINDOW] }; scorer.query.tokens.len()];
        Self { part, scorer, lanes, cursors: Vec::new(), frequencies, weights, partial: [0.0; WINDOW], top }
    }

    fn rewind(&mut self) -> Result<(), FileError> {
        let (segment, query) = (&self.part.segment, self.scorer.query);
        let open = |lane: &Lane| lane.token.cursor(segment, query, IndexRecordOption::WithFreqs);
        self.cursors = self.lanes.iter().map(open).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Offers the window's hits, and returns the new floor.
    fn visit(&mut self, window: usize) -> f64 {
        let first_doc = window as u32 * WINDOW_DOCS;
        for place in set_bits(self.candidates(window)) {
            let doc = first_doc + place as u32;
            let damping = self.scorer.damping(|position| self.part.segment.lengths.get(doc, position));
            self.top.offer(self.scorer.score(damping, |token| self.frequencies[token].get(place)), || doc);
        }
        self.top.floor()
    }

    /// The matches that may reach the floor. Their frequencies are left filled in. No length is
    /// read yet, as each is a cache miss.
    fn candidates(&mut self, window: usize) -> u64 {
        let Self { part, scorer, lanes, cursors, frequencies, weights, partial, top } = self;
        let (first_doc, floor) = (window as u32 * WINDOW_DOCS, top.floor());
        let needs_all = scorer.query.mode == MatchMode::All;
        let mut remaining = 0.0;
        for lane in lanes.iter_mut().rev() {
            lane.later = remaining;
            remaining += lane.bounds.at(window);
        }

        let (mut candidates, mut unseen) = (0u64, !part.dead_in(window));
        for (lane, cursor) in lanes.iter().zip(cursors) {
            let found = &mut frequencies[lane.number];
            found.known = 0;
            // A document that had none of the tokens so far needs the remaining ones to suffice.
            if remaining < floor {
                unseen = 0;
            }
            if candidates | unseen == 0 {
                return 0;
            }
            remaining = lane.later;
            let bound = lane.bounds.at(window);
            if bound == 0.0 {
                continue;
            }
            let weighted = |position: usize, count: u32| weights[position % INDEX_COLUMNS_MAX] * f64::from(count);
            if unseen != 0 {
                cursor.for_each_in(window, |place, position, count| found.add(place, weighted(position, count)));
                set_bits(found.known & unseen).for_each(|place| partial[place] = 0.0);
                candidates |= found.known & unseen;
                unseen &= !found.known;
            } else {
                for place in set_bits(candidates) {
                    cursor.for_each_at(first_doc + place as u32, |position, count| {
                        found.add(place, weighted(position, count))
                    });
                }
            }
            if needs_all {
                (candidates, unseen) = (candidates & found.known, 0);
            }
            for place in set_bits(candidates) {
                partial[place] += if found.known >> place & 1 == 1 { bound } else { 0.0 };
                candidates &= !(u64::from(partial[place] + remaining < floor) << place);
            }
        }
        candidates
    }
}
