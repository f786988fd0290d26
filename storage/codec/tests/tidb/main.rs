//! The decoder of TiDB's import files.

mod entries;
mod errors;
mod fuzz;
mod rig;
mod shared;
mod values;
