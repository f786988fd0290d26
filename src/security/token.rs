//! The text of tokens, and the hashes that are stored in its place. A token has 256 random bits,
//! so it needs no salt or slow hash.

use sha2::{Digest, Sha256};

const RANDOM_BYTES: usize = 32;

pub(crate) type Hash = [u8; 32];

/// Where a token's hash is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// In each node's certificate folder, so that it works before there is a cluster, and without a majority.
    Root,
    /// In the catalog.
    Named,
}

impl Kind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Root => "concord_root_",
            Self::Named => "concord_",
        }
    }

    /// `None` if the text is no token.
    pub fn of(text: &str) -> Option<Self> {
        let is_random_part =
            |rest: &str| rest.len() == 2 * RANDOM_BYTES && rest.bytes().all(|digit| digit.is_ascii_hexdigit());
        [Self::Named, Self::Root].into_iter().find(|kind| text.strip_prefix(kind.prefix()).is_some_and(is_random_part))
    }

    pub fn generate(self) -> String {
        // rand's own generator is a cryptographic one, seeded by the operating system.
        format!("{}{}", self.prefix(), hex::encode(rand::random::<[u8; RANDOM_BYTES]>()))
    }
}

pub(crate) fn hash(token: &str) -> Hash {
    Sha256::digest(token.as_bytes()).into()
}
