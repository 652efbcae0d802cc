//! Runs a program to its end.

use std::ffi::OsStr;
use std::fmt;
use std::io::Write;
use std::process::{Command, Stdio};

/// Our own binary.
pub const BINARY: &str = env!("CARGO_BIN_EXE_etcd-pki");

/// A command that no setting or proxy of the caller's environment can redirect.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let prefixes = ["AWS_", "ETCD", "KOPS_", "KUBE", "PKI_", "S3_", "VAULT_"];
        if prefixes.iter().any(|prefix| upper.starts_with(prefix)) || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env_remove("COLUMNS").stdin(Stdio::null());
    command
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.output();
    Outcome::new(command, output)
}

pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let input = input.as_ref();
    let output = command.spawn().and_then(|mut child| {
        let mut pipe = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            // A program may exit before it has read everything.
            scope.spawn(move || pipe.write_all(input));
            child.wait_with_output()
        })
    });
    Outcome::new(command, output)
}

pub struct Outcome {
    command: String,
    /// `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    fn new(command: &Command, output: std::io::Result<std::process::Output>) -> Self {
        let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self {
            command: format!("{command:?}"),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// For [`eventually`](super::eventually).
    pub fn result(self) -> Result<Self, Self> {
        match self.succeeded() {
            true => Ok(self),
            false => Err(self),
        }
    }

    /// Asserts success.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}: {self:?}");
        self
    }

    /// Asserts that either stream has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?}: {self:?}");
        self
    }

    /// Asserts that neither stream has `text`.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "unexpected {text:?}: {self:?}");
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}): {self:?}"),
        }
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nexit {:?}\n{}", self.command, self.code, self.text())
    }
}
