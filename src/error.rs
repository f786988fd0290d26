//! The one error type, sorted by what the caller should do next, and its form in gRPC.

use std::fmt::Display;

use concord_codec::filter::FilterError;
use concord_codec::{Corrupt, RowError};
use concord_fts::QueryError;
use concord_proto::internal::Refusal;
use concord_proto::internal::refusal::Kind as RefusalKind;
use concord_raft::BarrierError;
use concord_shard::{Fault, ReadError};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// What every call returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Marks a status as Concord's own answer, and not one that a failed connection made up.
const KIND_HEADER: &str = "concord-error";

/// What went wrong, by what can be done about it. Only after `OutcomeUnknown` may anything have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Fix the request.
    Invalid,
    /// What the request names does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The request is sound, but the cluster's state forbids it. The message says what to change.
    Conflict,
    /// It is safe to try again: nothing was applied, or the call does no harm when repeated.
    Unavailable,
    /// A node is overloaded, or nearly out of disk. Nothing was applied; try again later.
    Exhausted,
    /// No member of a cluster answers at the address. Nothing was applied.
    Unreachable,
    /// It may have been applied, or may yet be. Read, or repeat it if that does no harm.
    OutcomeUnknown,
    /// The token is missing, wrong or revoked, or the client's TLS settings do not fit the node's.
    Unauthenticated,
    /// The token's role is too low, or the request came from a web page of another origin.
    Forbidden,
    /// A node is in trouble, and needs an operator.
    Internal,
}

const KINDS: [(ErrorKind, Code, &str); 11] = [
    (ErrorKind::Invalid, Code::InvalidArgument, "invalid"),
    (ErrorKind::NotFound, Code::NotFound, "not-found"),
    (ErrorKind::AlreadyExists, Code::AlreadyExists, "already-exists"),
    (ErrorKind::Conflict, Code::FailedPrecondition, "conflict"),
    (ErrorKind::Unavailable, Code::Unavailable, "not-applied"),
    (ErrorKind::Exhausted, Code::ResourceExhausted, "exhausted"),
    (ErrorKind::Unreachable, Code::Unavailable, "no-cluster"),
    (ErrorKind::OutcomeUnknown, Code::Unknown, "outcome-unknown"),
    (ErrorKind::Unauthenticated, Code::Unauthenticated, "unauthenticated"),
    (ErrorKind::Forbidden, Code::PermissionDenied, "forbidden"),
    (ErrorKind::Internal, Code::Internal, "internal"),
];

impl ErrorKind {
    /// Its name in HTTP replies, metrics and the gRPC header `concord-error`, such as `not-found`.
    pub fn name(self) -> &'static str {
        self.in_grpc().1
    }

    fn in_grpc(self) -> (Code, &'static str) {
        let (_, code, name) = KINDS.into_iter().find(|(kind, ..)| *kind == self).unwrap_or(KINDS[KINDS.len() - 1]);
        (code, name)
    }
}

/// A failed call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn conflict(message: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn exhausted(message: impl Display) -> Self {
        Self::new(ErrorKind::Exhausted, message)
    }

    pub(crate) fn unauthenticated(message: impl Display) -> Self {
        Self::new(ErrorKind::Unauthenticated, message)
    }

    pub(crate) fn forbidden(message: impl Display) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub(crate) fn unknown(cause: impl Display) -> Self {
        Self::new(ErrorKind::OutcomeUnknown, format!("the outcome is unknown: {cause}"))
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call is safe to repeat, and may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Exhausted | ErrorKind::Unreachable)
    }

    /// Says where it happened.
    pub(crate) fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// For a call that does no harm if it is repeated, an unknown outcome is as good as none.
    pub(crate) fn repeatable(self) -> Self {
        match self.kind {
            ErrorKind::OutcomeUnknown => Self::unavailable(self.message.trim_start_matches("the outcome is unknown: ")),
            _ => self,
        }
    }

    /// An error of another node, which does not mean that this one is out of reach.
    pub(crate) fn of_peer(status: Status) -> Self {
        let error = Self::from(status);
        if error.kind == ErrorKind::Unreachable { Self { kind: ErrorKind::Unavailable, ..error } } else { error }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (code, name) = error.kind.in_grpc();
        // The message travels in a header, and headers have a limit.
        let mut status = Status::new(code, format!("{:.1500}", error.message));
        status.metadata_mut().insert(KIND_HEADER, MetadataValue::from_static(name));
        status
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let marked = status.metadata().get(KIND_HEADER);
        if let Some((kind, ..)) = KINDS.into_iter().find(|(.., name)| marked.is_some_and(|marked| marked == name)) {
            return Self::new(kind, status.message());
        }
        let root = std::iter::successors(std::error::Error::source(&status), |cause| cause.source()).last();
        let cause = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
        match status.code() {
            _ if concord_raft::never_delivered(&status) => {
                Self::new(ErrorKind::Unreachable, format!("cannot connect: {cause}"))
            }
            Code::PermissionDenied | Code::Unimplemented => Self::new(ErrorKind::Unreachable, cause),
            Code::OutOfRange => Self::invalid(cause),
            _ => Self::unknown(cause),
        }
    }
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal.kind() {
            RefusalKind::Stale => ErrorKind::Unavailable,
            RefusalKind::Invalid => ErrorKind::Invalid,
            RefusalKind::NotFound => ErrorKind::NotFound,
            RefusalKind::AlreadyExists => ErrorKind::AlreadyExists,
            RefusalKind::Conflict | RefusalKind::Unspecified => ErrorKind::Conflict,
        };
        Self { kind, message: refusal.message }
    }
}

#[doc(hidden)]
impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::NotTracked(_) | ReadError::MissingFile(_) | ReadError::Tampered | ReadError::Cancelled => {
                Self::unavailable(error)
            }
            ReadError::Query(_) | ReadError::NoShard => Self::invalid(error),
            ReadError::Fault(_) => Self::internal(error),
        }
    }
}

macro_rules! error_from {
    ($($source:ty => $kind:ident),*) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::new(ErrorKind::$kind, error)
            }
        }
    )*};
}
error_from!(
    RowError => Invalid,
    FilterError => Invalid,
    QueryError => Invalid,
    BarrierError => Unavailable,
    Fault => Internal,
    Corrupt => Internal,
    std::io::Error => Internal,
    prost::DecodeError => Internal,
    tokio::task::JoinError => Internal
);
