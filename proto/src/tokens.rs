//! The words for roles, and keeping a new token out of logs.

use std::fmt;

use crate::v1::{CreatedToken, Role};

impl Role {
    /// As the command line writes it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "none",
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        }
    }
}

impl fmt::Debug for CreatedToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CreatedToken").field("info", &self.info).finish_non_exhaustive()
    }
}
