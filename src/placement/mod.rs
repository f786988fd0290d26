//! Where replicas and leaders should be. The decisions are pure functions: [`balance`] picks each
//! group's nodes, which the catalog records, and [`next_move`] takes a group there step by step.

mod balance;
mod moves;
mod steward;

pub(crate) use self::moves::{Goal, Move, next_move};
