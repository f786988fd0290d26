//! Tests of real `concord` processes, through the client and the command line.

mod command_line;
mod crashes;
mod examples;
mod importing;
mod index_files;
mod membership;
mod replication;
mod scaling;
mod sharding;
mod support;
mod upgrade;
