//! Importing TiDB's files. [`start`] and [`wait`] are the client's side. On the nodes, a job in the
//! catalog has a task for each file and index, which sends the file's rows to their shards in bulk.

pub(crate) mod check;
mod input;
mod runner;
mod staging;
mod submit;
mod task;

pub(crate) use self::input::Input;
pub(crate) use self::staging::Staging;
pub use self::submit::{Options, local_files, start, wait};
