//! Refusals, and the outcomes that carry them.

use std::fmt;

use crate::internal::refusal::Kind;
use crate::internal::{Outcome, Refusal};

impl Refusal {
    pub fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self { kind: kind.into(), message: message.to_string() }
    }

    pub fn stale(message: impl fmt::Display) -> Self {
        Self::new(Kind::Stale, message)
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Kind::Invalid, message)
    }

    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::new(Kind::NotFound, message)
    }

    pub fn already_exists(message: impl fmt::Display) -> Self {
        Self::new(Kind::AlreadyExists, message)
    }

    pub fn conflict(message: impl fmt::Display) -> Self {
        Self::new(Kind::Conflict, message)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }
}

impl Outcome {
    pub fn accepted(mut self) -> Result<Self, Refusal> {
        self.refusal.take().map_or(Ok(self), Err)
    }
}
