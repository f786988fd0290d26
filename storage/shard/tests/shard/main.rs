//! The shard state machine on real RocksDB and real files, with the test in the place of Raft.

mod asking;
mod compression;
mod generating;
mod importing;
mod layouts;
mod legacy_bytes;
mod newer;
mod oracle;
mod publishing;
mod reshaping;
mod rig;
mod rows;
mod scoring;
mod syntax;
