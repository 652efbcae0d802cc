//! Servers on loopback: their ports, their lives, and waiting for them.

use std::fmt::Debug;
use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Only a test that is about to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `attempt` succeeds, and fails with its last error if it never does.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > PATIENCE => panic!("waited for {what}: {error:?}"),
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// Waits until fewer than three tests run servers. They mostly wait, but more would starve each other.
#[must_use]
pub fn take_turn() -> File {
    let turns = (0..3)
        .cycle()
        .map(|turn| Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("turn-{turn}.lock")));
    for path in turns {
        let lock = File::create(path).unwrap();
        match lock.try_lock() {
            Ok(()) => return lock,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
            Err(error) => panic!("{error}"),
        }
    }
    unreachable!("the turns go round for ever")
}

/// A loopback TCP port that stays this process's own, even while its server is down.
///
/// The range lies below the one that the kernel picks from for outgoing connections. Holding the
/// UDP port of the same number tells other test processes that it is taken.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |port| {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        CLAIMS.lock().unwrap().push(claim);
        Some(port)
    };
    let candidates = std::iter::repeat_with(|| fastrand::u16(24_000..32_000));
    candidates.take(1000).find_map(claim).expect("a free port")
}

/// A running server. It is killed when dropped, and shows the end of its log if the test failed.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `command`, with both output streams going to a new file at `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap();
        Self { child, log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        let status = self.child.try_wait().unwrap();
        assert_eq!(status, None, "{} ended", self.log.display());
    }

    /// Waits until the log has `text`.
    #[track_caller]
    pub fn logs(&self, text: &str) {
        eventually(text, || self.log().find(text).ok_or("not in the log"));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(12)..].join("\n");
            eprintln!("--- {}\n{end}", self.log.display());
        }
    }
}
