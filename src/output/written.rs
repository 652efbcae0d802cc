//! A [`Pki`] in a folder, and where each program finds its files there.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Pki;
use crate::error::{ErrorKind, ProjectError};
use crate::spec::{Content, Form, Holder, Place, Port, PortKind, Shape, Wanted};
use crate::store::disk::{self, NewFile};
use crate::store::{Ownership, Readers};

/// The files of a [`Pki`] in a folder.
///
/// ```
/// use etcd_pki::{Pki, Spec};
///
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}], clients: [{name: app}]}")?;
/// let folder = tempfile::tempdir()?;
/// let files = Pki::issue(&spec, [], etcd_pki::parse_time("2027-01-31")?)?.write_to(&folder)?;
///
/// assert!(files.etcd_flags("a")?.contains(&"--client-cert-auth".into()));
/// assert_eq!(files.client("app")?.key, folder.path().join("clients/app/tls.key"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct PkiFolder {
    folder: PathBuf,
    wanted: Wanted,
}

/// The files of one side of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsFiles {
    /// Its certificate, with any intermediates.
    pub certificate: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// The CAs that it trusts.
    pub ca: PathBuf,
}

impl Pki {
    /// Writes every [output](Self::outputs) below `folder`. Only their owner can read the keys, and
    /// git ignores them all.
    ///
    /// It replaces no file that differs, since that may be the only copy of a key in use. To keep a
    /// folder up to date, use a [`Project`](crate::Project).
    pub fn write_to(&self, folder: impl AsRef<Path>) -> Result<PkiFolder, ProjectError> {
        let folder = folder.as_ref();
        let folder =
            std::path::absolute(folder).map_err(|error| ProjectError::write(folder, error))?;
        let wanted = self.spec.lay_out()?;
        let paths = Vec::from_iter(
            self.outputs()
                .iter()
                .map(|output| folder.join(output.path())),
        );
        let stated = wanted
            .outputs
            .iter()
            .filter_map(|output| Some((&*output.path, &output.stated.as_ref()?.access)));
        let stated: HashMap<_, _> = stated.collect();

        let mut files = Vec::new();
        for (output, path) in self.outputs().iter().zip(&paths) {
            let bytes = output.expose_contents();
            match disk::read(path).map_err(|error| ProjectError::read(path, error))? {
                Some((present, _)) if present[..] == *bytes => continue,
                Some(_) => return Err(ErrorKind::Edited.error(format_args!("{} holds something else, so nothing was written; empty the folder, or choose another", path.display()))),
                None => {}
            }
            let ownership = stated
                .get(output.path())
                .map(|access| Ownership::look_up(access.owner.as_ref(), access.mode));
            files.push(NewFile {
                path,
                bytes,
                readers: if output.is_private() {
                    Readers::Group
                } else {
                    Readers::Anyone
                },
                ownership: ownership
                    .transpose()
                    .map_err(|error| ProjectError::write(path, error))?
                    .unwrap_or_default(),
            });
        }
        disk::ignore_in_git(&folder).map_err(|error| ProjectError::write(&folder, error))?;
        disk::replace_all(&files, &|| {})?;
        Ok(PkiFolder { folder, wanted })
    }
}

impl PkiFolder {
    /// The files of the client with this name, or of the leaf with this id.
    pub fn client(&self, name: &str) -> Result<TlsFiles, ProjectError> {
        let known = self.wanted.leaves.iter().map(|leaf| &leaf.id);
        let leaf = self
            .wanted
            .find_leaf(name)
            .ok_or_else(|| ProjectError::unknown("leaf", name, known))?;
        self.files_of(name, |holder| holder.leaf == leaf)
    }

    /// The flags that start etcd as this member of a new cluster: its name, its URLs, the other
    /// members, and mutual TLS with a CRL on each port that has a leaf. Add `--data-dir`.
    ///
    /// A port whose URL has a DNS name other than `localhost` listens on every address.
    pub fn etcd_flags(&self, member: &str) -> Result<Vec<OsString>, ProjectError> {
        let all = self
            .wanted
            .ports
            .iter()
            .filter(|port| port.kind != PortKind::Manager && port.url.is_tls());
        let own = Vec::from_iter(all.clone().filter(|port| port.member == member));
        let Some(first) = own.first() else {
            return Err(ProjectError::unknown(
                "member",
                member,
                all.map(|port| &port.member),
            ));
        };
        let mut flags = vec![flag("name", member)];
        for &port in &own {
            let (side, prefix, advertise) = match port.kind {
                PortKind::Peer => ("peer", "peer-", "initial-advertise"),
                _ => ("client", "", "advertise"),
            };
            let is_local = port.url.host().ip().is_some() || port.url.host().is_loopback();
            let listen = if is_local {
                port.url.to_string()
            } else {
                format!("https://0.0.0.0:{}", port.url.port())
            };
            let files = self.files_of(member, |holder| {
                holder.port.map(Port::id) == Some(port.id())
            })?;
            flags.extend(
                self.crl_of(port, &files)
                    .map(|crl| flag(&format!("{side}-crl-file"), crl)),
            );
            flags.extend([
                flag(&format!("listen-{side}-urls"), listen),
                flag(&format!("{advertise}-{side}-urls"), port.url.to_string()),
                flag(&format!("{prefix}cert-file"), files.certificate),
                flag(&format!("{prefix}key-file"), files.key),
                flag(&format!("{prefix}trusted-ca-file"), files.ca),
                format!("--{prefix}client-cert-auth").into(),
            ]);
        }
        let peers = all.filter(|port| port.kind == PortKind::Peer && port.cluster == first.cluster);
        let peers = Vec::from_iter(peers.map(|port| format!("{}={}", port.member, port.url)));
        flags.extend((!peers.is_empty()).then(|| flag("initial-cluster", peers.join(","))));
        Ok(flags)
    }

    fn files_of(
        &self,
        name: &str,
        is_its: impl Fn(&Holder<'_>) -> bool,
    ) -> Result<TlsFiles, ProjectError> {
        let files = self.wanted.outputs.iter().filter(|output| {
            matches!(&output.shape, Shape::File(payload) if !matches!(payload.form, Form::Pkcs12(_) | Form::LeafInDer))
        });
        let path = |place: Option<Place<'_>>| Some(self.folder.join(&place?.output.path));
        let found = self
            .wanted
            .holders_of(files)
            .into_iter()
            .filter(is_its)
            .find_map(|holder| {
                Some(TlsFiles {
                    certificate: path(holder.certificate)?,
                    key: path(holder.key)?,
                    ca: path(holder.trust)?,
                })
            });
        found.ok_or_else(|| ErrorKind::Argument.error(format_args!("the outputs have no files with the certificate, the key and the CAs of {name}; add them under the spec's `outputs`")))
    }

    /// The CRL that lies beside the port's CAs.
    fn crl_of(&self, port: &Port, files: &TlsFiles) -> Option<PathBuf> {
        let crl = [Content::Crl(self.wanted[port.leaf].keyset)];
        let outputs = self.wanted.outputs.iter().filter(|output| {
            matches!(&output.shape, Shape::File(payload) if payload.parts == crl && payload.form == Form::Usual)
        });
        outputs
            .map(|output| self.folder.join(&output.path))
            .find(|path| path.parent() == files.ca.parent() && path.exists())
    }
}

fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([format!("--{name}=").into(), value.into()])
}
