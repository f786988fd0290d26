//! `concord completions`.

use std::io::{Write, stdout};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(arguments: Arguments) -> Result<()> {
    // The generator panics if it cannot write, as when a pipe closes.
    let mut script = Vec::<u8>::new();
    clap_complete::generate(arguments.shell, &mut super::Arguments::command(), "concord", &mut script);
    Ok(stdout().write_all(&script)?)
}
