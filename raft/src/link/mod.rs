//! One connection to a node, which carries the heartbeats, votes and read barriers of all groups.
//!
//! It goes to the node's one port, but holds bare protobuf frames. Every linearizable read waits for
//! a round trip here, to which HTTP/2 would add several tasks.

mod answering;
mod calling;
mod frames;

pub use self::answering::{is_link, serve_link};
pub(crate) use self::calling::Link;
