//! Runs the user's commands for a rotation, and passes on the signals that ask us to stop.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) struct Shell {
    out: PathBuf,
    /// Whether the commands' output goes to standard error, which leaves standard output for JSON.
    prints_to_errors: bool,
    /// Set by the first signal.
    pub(crate) stop: Arc<AtomicBool>,
    running: Arc<Running>,
}

/// The process id of the command that is running.
#[derive(Default)]
struct Running(Mutex<Option<u32>>);

impl Running {
    fn lock(&self) -> MutexGuard<'_, Option<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shell {
    pub(crate) fn new(out: PathBuf, prints_to_errors: bool) -> io::Result<Self> {
        let shell = Self {
            out,
            prints_to_errors,
            stop: Arc::default(),
            running: Arc::default(),
        };
        #[cfg(unix)]
        signals::pass_on(Arc::clone(&shell.stop), Arc::clone(&shell.running))?;
        Ok(shell)
    }

    /// Names reach the command through its environment, so none is ever read as shell code.
    pub(crate) fn run(&self, script: &str, member: Option<&str>) -> io::Result<()> {
        let mut command = Command::new("sh");
        command.arg("-c").arg(script).stdin(Stdio::null());
        command
            .env("PKI_OUT", &self.out)
            .env_remove("PKI_PKCS11_PIN");
        match member {
            Some(member) => command.env("PKI_MEMBER", member),
            None => command.env_remove("PKI_MEMBER"),
        };
        if self.prints_to_errors {
            command.stdout(io::stderr());
        }

        let mut running = self.running.lock();
        if self.stop.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was told to stop"));
        }
        let mut child = command
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot start sh: {error}")))?;
        *running = Some(child.id());
        drop(running);
        let status = child.wait();
        *self.running.lock() = None;
        match status? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(format!("the command failed ({status})"))),
        }
    }
}

#[cfg(unix)]
mod signals {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{fs, io, thread};

    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::low_level::emulate_default_handler;

    use super::Running;

    /// The first signal stops the run in good order, and a second ends the process at once.
    pub(super) fn pass_on(stop: Arc<AtomicBool>, running: Arc<Running>) -> io::Result<()> {
        let wanted = [SIGHUP, SIGINT, SIGTERM].into_iter();
        let mut signals = Signals::new(wanted.filter(|signal| !is_ignored(*signal)))?;
        thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                let running = running.lock();
                let is_repeated = stop.swap(true, Ordering::Relaxed);
                for process in running.map(with_descendants).unwrap_or_default() {
                    // It fails only for a process that has just ended, or that sudo has started.
                    let _ = kill(
                        Pid::from_raw(process.cast_signed()),
                        Signal::try_from(signal).ok(),
                    );
                }
                if is_repeated {
                    let _ = emulate_default_handler(signal);
                }
            }
        })?;
        Ok(())
    }

    /// A run under `nohup` must outlive its terminal.
    fn is_ignored(signal: i32) -> bool {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
    }

    /// A shell does not pass a signal on to the program that it waits for. A process group of its
    /// own would reach them all, but `ssh` and `sudo` could then not ask for a password.
    fn with_descendants(process: u32) -> Vec<u32> {
        let threads = fs::read_dir(format!("/proc/{process}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let lists = Vec::from_iter(
            threads.flat_map(|each| fs::read_to_string(each.path().join("children"))),
        );
        let children = lists
            .iter()
            .flat_map(|list| list.split_whitespace().flat_map(str::parse));
        std::iter::once(process)
            .chain(children.flat_map(with_descendants))
            .collect()
    }
}
