//! Standard output and standard error, and how wide text on each may be.

use std::fmt::Display;
use std::io::{self, Write};

use terminal_size::{Width, terminal_size_of};

use etcd_pki::terminal::{self, MIN_WIDTH, variable};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stream {
    Output,
    Errors,
}

impl Stream {
    /// `COLUMNS` if that is a number, or else the terminal's width. A pipe has none.
    pub(crate) fn width(self) -> Option<usize> {
        let stated = variable("COLUMNS").and_then(|text| text.to_str()?.trim().parse::<u16>().ok());
        let columns = stated.filter(|columns| *columns > 0).or_else(|| {
            let size = match self {
                Self::Output => terminal_size_of(io::stdout()),
                Self::Errors => terminal_size_of(io::stderr()),
            };
            size.map(|(Width(columns), _)| columns)
        });
        columns.map(|columns| usize::from(columns).max(MIN_WIDTH))
    }

    /// Writes `text` as it is, except that ANSI colour reaches only a terminal that wants it.
    ///
    /// A reader that has gone away is no failure: the exit code still gives the answer.
    pub(crate) fn write(self, text: &str) -> io::Result<()> {
        let write = |out: &mut dyn Write| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        let result = match self {
            Self::Output => write(&mut anstream::stdout().lock()),
            Self::Errors => write(&mut anstream::stderr().lock()),
        };
        match result {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    /// Writes a message, wrapping each of its lines.
    pub(crate) fn say(self, text: impl Display) -> io::Result<()> {
        let (text, width) = (text.to_string(), self.width());
        let text = terminal::hide_secrets(&text);
        let lines = text
            .lines()
            .map(|line| terminal::message(line, None, width));
        self.write(&String::from_iter(lines))
    }

    /// Writes a message of one line, and a command to paste if there is one.
    pub(crate) fn advise(self, text: impl Display, command: Option<&str>) -> io::Result<()> {
        self.write(&terminal::message(&text.to_string(), command, self.width()))
    }

    /// Has one of the library's results lay itself out for this stream, in colour.
    pub(crate) fn lay_out(self, value: &impl Display, is_full: bool) -> String {
        match (self.width(), is_full) {
            (None, false) => format!("{value:+}"),
            (None, true) => format!("{value:+#}"),
            (Some(width), false) => format!("{value:+width$}"),
            (Some(width), true) => format!("{value:+#width$}"),
        }
    }
}
