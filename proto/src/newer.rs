//! Noticing what a newer version of Concord wrote. To skip it, or to take it for damage, would
//! fork a replica or destroy data, so whoever meets it stops the node.

use std::{fmt, io};

use prost::Message;

/// Something that only a newer version understands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Newer(String);

impl Newer {
    /// `what` is such as "a log entry".
    pub fn new(what: impl fmt::Display) -> Self {
        Self(what.to_string())
    }

    pub fn check_format(what: &str, found: u32, known: u32) -> Result<(), Self> {
        if found > known { Err(Self(format!("{what} of format {found}"))) } else { Ok(()) }
    }

    /// Checks that a message holds all of the `bytes` that it was decoded from. Decoding drops
    /// unknown fields without a word, and what is left then encodes shorter.
    pub fn check_whole(what: &str, decoded: &impl Message, bytes: usize) -> Result<(), Self> {
        if decoded.encoded_len() < bytes { Err(Self(format!("{what} with an unknown field"))) } else { Ok(()) }
    }

    /// Checks that a number is a value of the enum `E`. The generated getters take any other for the default.
    pub fn check_value<E: TryFrom<i32>>(what: &str, value: i32) -> Result<(), Self> {
        E::try_from(value).map(drop).map_err(|_| Self(format!("{what} {value}")))
    }

    /// The cause of an error that was made from one.
    pub fn inside(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

impl fmt::Display for Newer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "found {}, which needs a newer version of Concord; upgrade this node and start it again", self.0)
    }
}

impl std::error::Error for Newer {}

impl From<Newer> for io::Error {
    fn from(newer: Newer) -> Self {
        Self::other(newer)
    }
}
