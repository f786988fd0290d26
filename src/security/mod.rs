//! Who may reach a node, and what each caller may do.
//!
//! A node has TLS and authentication together, or neither. With them, a client shows a token, whose
//! role decides what it may call, and another node shows its certificate, which opens the internal
//! services and nothing else. Without them the node stays on loopback, and keeps web pages out.

mod access;
mod certificates;
mod exposure;
mod gate;
mod listener;
mod origin;
mod tls;
pub(crate) mod token;

pub(crate) use self::access::{Access, access_of};
pub use self::certificates::{CertificateOptions, IssuedCertificates, issue_certificates};
pub(crate) use self::exposure::{is_loopback, listen_addresses};
pub(crate) use self::gate::Gate;
pub(crate) use self::listener::{Caller, Connection, accept};
pub(crate) use self::tls::{NodeTls, client_dialer};
