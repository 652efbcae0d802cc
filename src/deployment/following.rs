//! Adding the files that settings name to some inputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::read::Deployment;
use super::servers::Server;
use super::site::Lookup;
use super::uses::TlsUse;
use crate::input::{Group, Index, InputError, Inputs, stem};

impl Inputs {
    /// Adds the certificates, keys and CRLs that the manifests, units and configuration files among
    /// the inputs name, and the key that lies beside each CA file. An import needs them.
    ///
    /// `roots` are folders that stand for nodes' `/`, as in [`Survey::root`](crate::Survey::root).
    pub fn follow_settings(
        &mut self,
        roots: impl IntoIterator<Item = PathBuf>,
    ) -> Result<&mut Self, InputError> {
        self.set_roots(roots.into_iter().collect());
        if !self.documents().is_empty() {
            for path in self.missing_files() {
                self.add_path(path)?;
            }
        }
        Ok(self)
    }

    fn missing_files(&self) -> BTreeSet<PathBuf> {
        let (index, lookup) = (Index::new(self), Lookup::of(self));
        let Deployment {
            workloads, site, ..
        } = Deployment::read(&index, &lookup);
        let uses = TlsUse::all_in(&workloads, &Server::all_in(&workloads, &site), &site);

        let mut paths = BTreeSet::new();
        for file in uses
            .iter()
            .filter(|each| site.storage_for(&each.manifest).is_local)
            .flat_map(TlsUse::files)
            .filter_map(|used| used.file.as_ref())
        {
            if !matches!(*file.group, Group::Folder(_))
                || index.find(&file.group, &file.file_name).is_some()
            {
                continue;
            }
            let path = Path::new(&file.name);
            let mut names = site
                .storage_for(&file.name)
                .list(path.parent().unwrap_or(path));
            names.retain(|name| stem(name) == stem(&file.file_name));
            paths.extend(names.iter().map(|name| path.with_file_name(name)));
        }
        paths.retain(|path| path.is_file());
        paths
    }
}
