//! One connection to a node, which carries the heartbeats, votes and read barriers of all groups.
//!
//! It goes to the node's one port, but holds bare protobuf frames. Every linearizable read waits for
//! a round trip here, and HTTP/2 would make that twice as long.

mod answering;
mod calling;
mod frames;

pub use self::answering::{is_link, serve_link};
pub(crate) use self::calling::Link;
