use super::base::LayoutBuilder;
use crate::layout::wanted::{LeafRef, Port};
use crate::spec::Member;
use crate::spec::error::{Fault, SpecError};
use crate::value::{Host, Url};
use crate::x509::Role;

/// A port's role, the leaf that is served on it, and its usual number.
type DefaultPort = (Role, LeafRef, u16);

impl<'a> LayoutBuilder<'a> {
    /// Adds a member's ports. They are on `host` unless the spec gives their URLs.
    pub(crate) fn ports(
        &mut self,
        member: &'a Member,
        host: &Host,
        ports: &[DefaultPort],
    ) -> Result<(), SpecError> {
        self.ports_in_cluster(member, None, member.name.as_str(), host, ports)
    }

    /// The same for one of several etcd clusters, in which the member is called `name`.
    pub(crate) fn ports_in_cluster(
        &mut self,
        member: &'a Member,
        cluster: Option<&str>,
        name: &str,
        host: &Host,
        ports: &[DefaultPort],
    ) -> Result<(), SpecError> {
        for &(role, leaf, number) in ports {
            let given = match role {
                Role::Peer => member.peer_url.get(cluster),
                _ => member.client_url.get(cluster),
            };
            let url = match given {
                Some(url) if self.urls.insert(url) => url.clone(),
                Some(url) => return Err(self.error(Fault::SharedUrl(url.clone()))),
                None => Url::https(host.clone(), number),
            };
            self.wanted.ports.push(Port {
                member: name.to_owned(),
                node: member.name.clone(),
                role,
                url,
                leaf,
            });
        }
        Ok(())
    }
}
