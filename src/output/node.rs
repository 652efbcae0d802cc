//! A shell on a node, over ssh or on this machine, and what is asked of it.
//!
//! One connection serves a whole installation. Each request is one compound command on the shell's
//! standard input, so a request that is cut short does nothing, and no key is in a command line.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use zeroize::Zeroizing;

use crate::spec::{FileMode, FileOwner};
use crate::state::Commit;
#[cfg(feature = "kubernetes")]
use crate::store::KubernetesClient;
use crate::text::{Wiped, printable, variable};

const FUNCTIONS: &str = include_str!("node.sh");

/// Any login shell can read this, csh and fish too.
const LOGIN: &str = r#"sh -c '[ "$(id -u)" = 0 ] || { sudo -n true </dev/null 2>/dev/null && exec sudo -n sh; }; exec sh'"#;

/// The line that ends the answer to a request.
const END: &str = "etcd-pki: done";

/// How long a node may take to answer, which includes the login.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// The way to a cluster's nodes, for [`Engine::install`](crate::Engine::install) and
/// [`Engine::run_rotation_on`](crate::Engine::run_rotation_on).
///
/// A node needs only a POSIX shell and the usual utilities. A user who is not root there gets
/// `sudo -n`, if that works.
#[derive(Clone)]
pub struct Nodes {
    ssh: OsString,
    pub(crate) root: Option<PathBuf>,
    #[cfg(feature = "kubernetes")]
    pub(crate) cluster: Option<KubernetesClient>,
}

impl Nodes {
    /// Over the command in `PKI_SSH`, or else the system's `ssh`. Pods are in the cluster that
    /// kubectl would use.
    pub fn from_env() -> Self {
        Self::over_ssh(variable("PKI_SSH").unwrap_or("ssh".into()))
    }

    /// Over this ssh command with its options, which a shell reads, as git does `GIT_SSH_COMMAND`.
    pub fn over_ssh(command: impl Into<OsString>) -> Self {
        Self {
            ssh: command.into(),
            root: None,
            #[cfg(feature = "kubernetes")]
            cluster: None,
        }
    }

    /// In a local folder that stands for a node's `/`, or that holds such a folder for each node.
    pub fn under(root: impl Into<PathBuf>) -> Self {
        Self {
            root: Some(root.into()),
            ..Self::over_ssh("")
        }
    }

    /// Sets the cluster that has the Secrets and pods. It needs the Cargo feature `kubernetes`.
    #[cfg(feature = "kubernetes")]
    #[must_use]
    pub fn cluster(mut self, cluster: KubernetesClient) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// `target` is what ssh connects to.
    pub(crate) fn connect(&self, target: &str) -> io::Result<Shell> {
        let mut command = Command::new("sh");
        if self.root.is_none() {
            let mut script = self.ssh.clone();
            script.push(r#" "$@""#);
            command
                .arg("-c")
                .arg(OsString::from_iter(["exec env ".into(), script]));
            command.args(["ssh", "-T", "--", target, LOGIN]);
        }
        for secret in [
            "PKI_IDENTITY",
            "PKI_PASSPHRASE",
            "PKI_PKCS11_PIN",
            "VAULT_TOKEN",
        ] {
            command.env_remove(secret);
        }
        Shell::start(command)
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nodes")
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

/// What a node has at one path.
#[derive(Default)]
pub(crate) struct Present {
    /// Where the path leads, past any links.
    pub(crate) path: String,
    pub(crate) bytes: Option<Wiped>,
    /// As `cksum` prints it. It is empty if there is no file.
    checksum: String,
    pub(crate) stamp: Option<FileStamp>,
    /// What the last installation replaced, if that was asked for.
    pub(crate) old: Option<Wiped>,
}

/// Where an installed file came from. It is stored as one line of words.
#[derive(Clone)]
pub(crate) struct FileStamp {
    pub(crate) store: String,
    pub(crate) commit: Commit,
    pub(crate) node: String,
    /// The digests of what was installed, and of what that replaced or else a dash.
    pub(crate) new: String,
    pub(crate) old: String,
    /// A digest of all that the node was to have. The files of one installation share it, even if
    /// that took several runs.
    pub(crate) batch: String,
    /// The same for all nodes together.
    pub(crate) rollout: String,
}

impl FileStamp {
    fn parse(line: &str) -> Option<Self> {
        let ["1", store, commit, new, old, batch, rollout, node] =
            Vec::from_iter(line.splitn(8, ' '))[..]
        else {
            return None;
        };
        Some(Self {
            store: store.into(),
            commit: Commit::parse(commit)?,
            node: node.into(),
            new: new.into(),
            old: old.into(),
            batch: batch.into(),
            rollout: rollout.into(),
        })
    }
}

impl fmt::Display for FileStamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            store,
            commit,
            node,
            new,
            old,
            batch,
            rollout,
        } = self;
        write!(f, "1 {store} {commit} {new} {old} {batch} {rollout} {node}")
    }
}

/// One file to write.
pub(crate) struct Put<'a> {
    pub(crate) present: &'a Present,
    pub(crate) bytes: &'a [u8],
    /// `None` leaves the stamp, and the copy of what was replaced, as they are.
    pub(crate) stamp: Option<FileStamp>,
    /// These count only for a new file.
    pub(crate) mode: FileMode,
    pub(crate) owner: Owner<'a>,
}

/// Who gets a new file.
pub(crate) enum Owner<'a> {
    /// Whoever installs it, which is root as a rule.
    Installer,
    Named(FileOwner),
    /// The owner of this file or folder.
    AsOf(&'a str),
}

pub(crate) struct Shell {
    child: Child,
    requests: Option<Sender<Zeroizing<String>>>,
    lines: Receiver<Zeroizing<String>>,
    errors: Receiver<String>,
}

impl Shell {
    /// Each pipe has a thread, so that a node which hangs costs only the time that it is given.
    fn start(mut command: Command) -> io::Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (Some(mut input), Some(output), Some(error_output)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let ((requests, to_send), (line, lines), (error, errors)) = (
            mpsc::channel::<Zeroizing<String>>(),
            mpsc::channel(),
            mpsc::channel(),
        );
        let mut shell = Self {
            child,
            requests: Some(requests),
            lines,
            errors,
        };
        let text_lines = |pipe: Box<dyn Read + Send>| {
            let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
            lines.map(|line| String::from_utf8_lossy(&Wiped::new(line)).into_owned())
        };
        thread::Builder::new().spawn(move || {
            to_send
                .iter()
                .try_for_each(|request| input.write_all(request.as_bytes()))
        })?;
        thread::Builder::new().spawn(move || {
            text_lines(Box::new(output)).try_for_each(|text| line.send(text.into()))
        })?;
        thread::Builder::new().spawn(move || {
            text_lines(Box::new(error_output)).try_for_each(|text| error.send(text))
        })?;
        // This also takes in whatever the login prints.
        shell.run(format!("{FUNCTIONS}\necho"), PATIENCE)?;
        shell.errors.try_iter().for_each(drop);
        Ok(shell)
    }

    /// Calls one of the node's functions, and returns what it prints.
    pub(crate) fn call(&mut self, words: &[&str], patience: Duration) -> io::Result<String> {
        let lines = self.run(command(words), patience)?;
        Ok(lines.iter().map(|line| line.as_str()).collect())
    }

    /// `with_old` also fetches what the last installation replaced.
    pub(crate) fn look(&mut self, paths: &[String], with_old: bool) -> io::Result<Vec<Present>> {
        let script = paths
            .iter()
            .map(|path| command(&["look", path, if with_old { "old" } else { "" }]));
        let garbled = || io::Error::other("its shell's answer is not understood");
        let mut found = Vec::<Present>::new();
        for line in self.run(script.collect(), PATIENCE)? {
            let (label, rest) = line.split_once(' ').unwrap_or_default();
            if label == "path" {
                found.push(Present {
                    path: rest.to_owned(),
                    ..Present::default()
                });
                continue;
            }
            let file = found.last_mut().ok_or_else(garbled)?;
            match label {
                "present" => {
                    (file.checksum, file.bytes) = (rest.to_owned(), Some(Wiped::default()))
                }
                "old" => file.old = Some(Wiped::default()),
                "stamp" => file.stamp = FileStamp::parse(rest),
                _ => {
                    let bytes = file
                        .old
                        .as_mut()
                        .or(file.bytes.as_mut())
                        .ok_or_else(garbled)?;
                    for digits in line.split_whitespace() {
                        bytes.push(u8::from_str_radix(digits, 16).map_err(|_| garbled())?);
                    }
                }
            }
        }
        if found.len() != paths.len() {
            return Err(garbled());
        }
        Ok(found)
    }

    /// Writes a draft of every file, and only then renames them, in this order.
    pub(crate) fn put(&mut self, root: &str, files: &[Put<'_>]) -> io::Result<()> {
        let mut script = command(&["begin", root]);
        for Put {
            present,
            bytes,
            stamp,
            mode,
            owner,
        } in files
        {
            let stamp = stamp.as_ref().map(ToString::to_string).unwrap_or_default();
            let (owner, model) = match owner {
                Owner::Installer => (String::new(), ""),
                Owner::Named(owner) => (owner.to_string(), ""),
                Owner::AsOf(path) => (String::new(), *path),
            };
            let content = as_printf_format(bytes);
            script += &Zeroizing::new(command(&[
                "prepare",
                &present.path,
                &present.checksum,
                &content,
                &stamp,
                &mode.to_string(),
                &owner,
                model,
            ]));
        }
        let paths = || files.iter().map(|file| &*file.present.path);
        let folders = paths().map(|path| &path[..=path.rfind('/').unwrap_or_default()]);
        let flush = command(&Vec::from_iter(
            ["flush"]
                .into_iter()
                .chain(std::collections::BTreeSet::from_iter(folders)),
        ));
        script += &flush;
        script.extend(paths().map(|path| command(&["record", path])));
        script.extend(paths().map(|path| command(&["replace", path])));
        self.run(script + &flush + "finish", PATIENCE).map(drop)
    }

    fn run(&mut self, script: String, patience: Duration) -> io::Result<Vec<Zeroizing<String>>> {
        let script = Zeroizing::new(script);
        let request = Zeroizing::new(format!("{{\n{}\n}} </dev/null\necho '{END}'\n", *script));
        if let Some(requests) = &self.requests {
            // If the shell has ended, so does its output, and that is reported below.
            let _ = requests.send(request);
        }
        let (start, mut answer) = (Instant::now(), Vec::new());
        loop {
            match self
                .lines
                .recv_timeout(patience.saturating_sub(start.elapsed()))
            {
                Ok(line) if *line == END => return Ok(answer),
                Ok(line) => answer.push(line),
                Err(RecvTimeoutError::Timeout) => {
                    return Err(io::Error::new(
                        io::ErrorKind::TimedOut,
                        format!("it did not answer within {} s", patience.as_secs()),
                    ));
                }
                Err(RecvTimeoutError::Disconnected) => return Err(self.last_words()),
            }
        }
    }

    fn last_words(&self) -> io::Error {
        // A connection that ssh keeps for later sessions holds the pipe open.
        let lines =
            std::iter::from_fn(|| self.errors.recv_timeout(Duration::from_millis(200)).ok());
        let lines = Vec::from_iter(lines.take(1000).filter(|line| !line.trim().is_empty()));
        let last = Vec::from_iter(
            lines[lines.len().saturating_sub(3)..]
                .iter()
                .map(|line| line.trim().trim_end_matches('.')),
        );
        match last.join("; ") {
            text if text.is_empty() => io::Error::other("the connection ended"),
            text => io::Error::other(format!("{:.600}", printable(&text))),
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.requests = None;
        // At the end of its input the shell exits, and its output ends.
        if self.lines.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}

/// One line of a script, in which each word stays text.
fn command(words: &[&str]) -> String {
    // Only a NUL cannot be quoted, and no name or path of a spec has one.
    shlex::try_join(words.iter().copied()).unwrap_or_default() + "\n"
}

/// The format with which `printf` writes these bytes.
fn as_printf_format(bytes: &[u8]) -> Zeroizing<String> {
    let mut format = Zeroizing::new(String::with_capacity(bytes.len() * 4));
    for &byte in bytes {
        if byte.is_ascii_alphanumeric() {
            format.push(byte.into());
        } else {
            let _ = write!(format, "\\{byte:03o}");
        }
    }
    format
}
