//! Finding the tokens of a column that are a few edits from a word.
//!
//! Tantivy's search of its dictionary decodes the node behind every edge before it asks the
//! automaton, which refuses most of them. This walk asks first, and so is several times faster.

use levenshtein_automata::{DFA, Distance, SINK_STATE};
use smallvec::SmallVec;
use tantivy::directory::OwnedBytes;
use tantivy_fst::raw::{Fst, Node};

use crate::FileError;

/// The length of the term infos (8 bytes), a version (4) and the dictionary's kind (4).
const FOOTER_BYTES: usize = 16;
/// Where the automaton takes no more bytes than this, they are looked for among a node's edges.
const FEW_BYTES: usize = 6;

/// The tokens of one column.
pub(crate) struct Tokens(Fst<OwnedBytes>);

impl Tokens {
    /// Reads the transducer at the start of a Tantivy term dictionary.
    pub fn open(dictionary: OwnedBytes) -> Result<Self, FileError> {
        let end = dictionary
            .split_last_chunk::<FOOTER_BYTES>()
            .and_then(|(body, footer)| body.len().checked_sub(u64::from_le_bytes(*footer.first_chunk()?) as usize));
        let tokens = end.and_then(|end| Fst::new(dictionary.slice(0..end)).ok());
        tokens.map(Self).ok_or(FileError::Damaged("a dictionary cannot be read"))
    }

    /// Calls `visit` with each token that the automaton accepts.
    pub fn for_each_near(&self, automaton: &DFA, visit: impl FnMut(&[u8])) {
        let takes = vec![None; automaton.num_states()];
        let mut walk = Walk { tokens: &self.0, automaton, takes, token: Vec::new(), visit };
        walk.enter(&self.0.root(), automaton.initial_state());
    }
}

struct Walk<'w, V> {
    tokens: &'w Fst<OwnedBytes>,
    automaton: &'w DFA,
    /// For each state met so far, the bytes that it takes, up to one more than a few.
    takes: Vec<Option<SmallVec<[u8; 16]>>>,
    token: Vec<u8>,
    visit: V,
}

impl<V: FnMut(&[u8])> Walk<'_, V> {
    /// It goes no deeper than the word and its edits are long.
    fn enter(&mut self, node: &Node, state: u32) {
        let automaton = self.automaton;
        if node.is_final() && matches!(automaton.distance(state), Distance::Exact(_)) {
            (self.visit)(&self.token);
        }
        if node.len() > 1 {
            let taken = |byte: &u8| automaton.transition(state, *byte) != SINK_STATE;
            let first_taken = || (0..=u8::MAX).filter(taken).take(FEW_BYTES + 1).collect();
            let takes = self.takes[state as usize].get_or_insert_with(first_taken);
            if takes.len() <= FEW_BYTES {
                for byte in SmallVec::<[u8; 16]>::from_slice(takes) {
                    node.find_input(byte).into_iter().for_each(|edge| self.follow(node, edge, state));
                }
                return;
            }
        }
        (0..node.len()).for_each(|edge| self.follow(node, edge, state));
    }

    #[inline]
    fn follow(&mut self, node: &Node, edge: usize, state: u32) {
        let edge = node.transition(edge);
        let next = self.automaton.transition(state, edge.inp);
        if next != SINK_STATE {
            self.token.push(edge.inp);
            self.enter(&self.tokens.node(edge.addr), next);
            self.token.pop();
        }
    }
}
