//! Tests of real `concord` processes, through the client and the command line.

mod backups;
mod command_line;
mod configuration;
mod crashes;
mod examples;
mod importing;
mod index_files;
mod membership;
mod monitoring;
mod newer;
mod recovery;
mod replication;
mod scaling;
mod security;
mod sharding;
mod stopping;
mod support;
mod upgrade;
