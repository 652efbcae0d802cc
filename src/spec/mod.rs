//! The fields of a [`Spec`] as types, for [`Spec::edit`] and [`Spec::section`]. Each has the name and
//! the meaning that it has in `pki.yaml`.

mod builder;
mod common;
mod document;
mod error;
mod holders;
pub(crate) mod layouts;
mod nodes;
mod outputs;
#[cfg(feature = "schemars")]
mod schema;
mod store;
mod template;
mod wanted;

pub use crate::text::yaml::Verbatim;
pub use crate::value::{FileMode, FileOwner, SignerUri, VaultMount};
pub use common::{
    Client, Fields, KeySource, KeysetOptions, LeafOptions, Member, OtherLeaf, Parent, PerCluster,
    StatedConstraints, StatedParts, StatedPath, TrustedCas,
};
pub use document::Spec;
pub use error::SpecError;
pub(crate) use holders::{Holder, Place};
pub use layouts::caas::Settings as CaasSettings;
pub use layouts::etcd::{LeafChoice, Settings as EtcdSettings};
pub use layouts::karmada::{Domain, Settings as KarmadaSettings};
pub use layouts::kops::{Clusters, EtcdCluster, Settings as KopsSettings};
pub use layouts::kubeadm::Settings as KubeadmSettings;
pub use layouts::{Layout, Section};
pub(crate) use nodes::Node;
pub use nodes::{NodeFolder, Process, Service, SshTarget, UnitName};
pub use outputs::{
    Contents, FileOutput, Format, LeafPart, OutputPath, Outputs, Passphrase, SecretOutput, Source,
};
pub(crate) use outputs::{FileAccess, MEMBER};
pub(crate) use store::Recipients;
pub use store::{AddressFault, Encryption, Recipient, StoreAddress};
pub(crate) use wanted::{
    Content, Form, KeysetRef, LeafRef, Payload, Port, PortKind, Shape, SignedBy, Wanted,
    WantedLeaf, WantedOutput,
};
