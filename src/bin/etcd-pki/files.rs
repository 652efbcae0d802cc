//! The files that flags name, read so that every error names its file.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use etcd_pki::errors::InputError;
use etcd_pki::{Certificate, Inputs, PrivateKey, RawFile};
use zeroize::Zeroizing;

use etcd_pki::terminal::{HIDDEN_KEY, hide_secrets, variable};

type Secret = Zeroizing<Vec<u8>>;

pub(crate) const PASSPHRASE_VARIABLE: &str = "PKI_PASSPHRASE";

/// The size of a file that a flag names. It is room for 20,000 certificates.
const FILE_BYTES: u64 = 64 << 20;

/// The bytes of a file that a flag names.
pub(crate) struct Named {
    pub(crate) name: String,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    mode: Option<u32>,
}

impl Named {
    /// Reads a file, or standard input for `-`.
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let mut bytes: Zeroizing<Vec<u8>> = Zeroizing::default();
        let mut fill = |source: &mut dyn Read| source.take(FILE_BYTES + 1).read_to_end(&mut bytes);
        let (name, result) = if path == Path::new("-") {
            ("stdin".to_owned(), fill(&mut io::stdin()))
        } else {
            let result = File::open(path).and_then(|mut file| fill(&mut file));
            (path.display().to_string(), result)
        };
        match result {
            Ok(length) if length as u64 <= FILE_BYTES => Ok(Self {
                name,
                bytes,
                mode: mode(path),
            }),
            Ok(_) => Err(format!(
                "{path:?} is larger than the limit of {} MiB",
                FILE_BYTES >> 20
            )),
            Err(_) if hide_secrets(&name).contains(HIDDEN_KEY) => Err(format!(
                "cannot read {HIDDEN_KEY}: give the path of a file, not the key itself"
            )),
            Err(error) => Err(format!("cannot read {path:?}: {error}")),
        }
    }

    pub(crate) fn raw(&self) -> RawFile<'_> {
        let file = RawFile::new(&self.name, &self.bytes);
        match self.mode {
            Some(mode) => file.with_mode(mode),
            None => file,
        }
    }
}

/// The permission bits of a regular file.
#[cfg(unix)]
fn mode(path: &Path) -> Option<u32> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file());
    metadata.as_ref().map(std::os::unix::fs::MetadataExt::mode)
}

#[cfg(not(unix))]
fn mode(_: &Path) -> Option<u32> {
    None
}

/// Gathers files and folders, and standard input for `-`.
pub(crate) fn inputs(paths: &[PathBuf], passphrase: Option<&Secret>) -> Result<Inputs, InputError> {
    let mut inputs = Inputs::new();
    if let Some(passphrase) = passphrase {
        inputs.passphrase(passphrase);
    }
    for path in paths {
        if path == Path::new("-") {
            inputs.add_reader("stdin", io::stdin().lock())?;
        } else {
            inputs.add_path(path)?;
        }
    }
    Ok(inputs)
}

/// For a flag whose value must be a folder.
pub(crate) fn folder(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    path.is_dir().then_some(path).ok_or("it is not a folder")
}

/// Reads a file and parses it.
pub(crate) fn parse<T, E: Error + 'static>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, Box<dyn Error>> {
    let Named { name, bytes, .. } = Named::read(path)?;
    parse(&bytes).map_err(|cause| InFile { name, cause }.into())
}

/// An error, with the name of the file that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .name.escape_debug())]
struct InFile<E> {
    name: String,
    #[source]
    cause: E,
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<Certificate>, Box<dyn Error>> {
    parse(path, Certificate::parse_all)
}

/// Where the passphrase of an encrypted key comes from. No flag takes it, since `ps` shows flags.
#[derive(Debug, clap::Args)]
pub(crate) struct Passphrase {
    /// A file whose first line opens encrypted keys and PKCS#12 files [default: $PKI_PASSPHRASE]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    pub(crate) fn read(&self) -> Result<Option<Secret>, Box<dyn Error>> {
        let Some(path) = &self.passphrase_file else {
            let value = variable(PASSPHRASE_VARIABLE);
            return Ok(value.map(|value| Zeroizing::new(value.into_encoded_bytes())));
        };
        let mut bytes = Named::read(path)?.bytes;
        let end = bytes
            .iter()
            .position(|byte| b"\r\n".contains(byte))
            .unwrap_or(bytes.len());
        bytes.truncate(end);
        Ok(Some(bytes))
    }

    /// Reads a chain and its key, which may be in one PKCS#12 file.
    pub(crate) fn pair(
        &self,
        cert: &Path,
        key: &Path,
    ) -> Result<(Vec<Certificate>, PrivateKey), Box<dyn Error>> {
        let passphrase = self.read()?;
        let chain = parse(cert, |bytes| match &passphrase {
            Some(passphrase) => Certificate::parse_all_with_passphrase(bytes, passphrase),
            None => Certificate::parse_all(bytes),
        })?;
        let key = parse(key, |bytes| match &passphrase {
            Some(passphrase) => PrivateKey::parse_with_passphrase(bytes, passphrase),
            None => PrivateKey::parse(bytes),
        })?;
        Ok((chain, key))
    }
}
