//! The `etcd-pki` command: parses arguments, reads the clock and prints.

mod all;
mod commands;
mod context;
mod files;
mod progress;
mod remedy;
mod screen;
mod shell;

use std::borrow::Cow;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use etcd_pki::terminal;

use crate::commands::Command;
use crate::context::Context;
use crate::screen::Stream;

/// Large runs take about a tenth less time than with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Issue, verify and rotate the certificates of an etcd cluster.
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done, or nothing wrong; 1 the answer is no; 2 the job could not be done."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

fn main() -> ExitCode {
    // Freed memory goes back at once, which takes a fifth off the peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    match parse() {
        Ok(Cli { command, context }) => context.finish(command.run(&context, Cli::command)),
        Err(error) => show_usage(&error),
    }
}

fn parse() -> Result<Cli, clap::Error> {
    let mut cli = Cli::command();
    if let Some(width) = Stream::Output.width() {
        cli = cli.term_width(width);
    }
    let matches = cli.try_get_matches_from_mut(std::env::args_os())?;
    all::refuse_conflicts(&matches)
        .and_then(|()| Cli::from_arg_matches(&matches))
        .map_err(|error| error.format(&mut cli))
}

/// Prints the help or a mistake in the arguments. clap wraps neither its errors nor a usage line,
/// so a line that is too long is wrapped here, and loses its colour.
fn show_usage(error: &clap::Error) -> ExitCode {
    let (stream, code) = if error.use_stderr() {
        (Stream::Errors, ExitCode::from(2))
    } else {
        (Stream::Output, ExitCode::SUCCESS)
    };
    let (text, width) = (error.render(), stream.width());
    let (mut plain, mut coloured) = (text.to_string(), text.ansi().to_string());
    // A key may span lines, and colour would come between a flag and its value.
    if let Cow::Owned(hidden) = terminal::hide_secrets(&plain) {
        (plain, coloured) = (hidden.clone(), hidden);
    }
    let lines = plain
        .lines()
        .zip(coloured.lines())
        .map(|(plain, coloured)| {
            let fitted = terminal::message(plain, None, width);
            if fitted.strip_suffix('\n') == Some(plain) {
                format!("{coloured}\n")
            } else {
                fitted
            }
        });
    let _ = stream.write(&String::from_iter(lines));
    code
}
