use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::layouts::kops::EtcdCluster;

/// A member's value for each etcd cluster that it runs.
///
/// In a layout with only one, the cluster is `None`, and
/// the spec has a single value in place of a mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PerCluster<T>(Vec<(Option<&'static str>, T)>);

impl<T> PerCluster<T> {
    pub(crate) fn get(&self, cluster: Option<&str>) -> Option<&T> {
        let (_, value) = self.0.iter().find(|(own, _)| *own == cluster)?;
        Some(value)
    }

    pub(crate) fn set(&mut self, cluster: Option<&'static str>, value: T) {
        self.0.retain(|(own, _)| *own != cluster);
        self.0.push((cluster, value));
    }

    pub(crate) fn set_if_absent(&mut self, cluster: Option<&'static str>, value: T) {
        if self.get(cluster).is_none() {
            self.set(cluster, value);
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|(_, value)| keep(value));
    }

    pub(crate) fn clusters(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|(cluster, _)| *cluster)
    }

    pub(crate) fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_iter().map(|(_, value)| value)
    }
}

impl<T> Default for PerCluster<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize> Serialize for PerCluster<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.get(None) {
            Some(only) => only.serialize(serializer),
            None => serializer.collect_map(self.0.iter().map(|(cluster, value)| (cluster, value))),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PerCluster<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for PerCluster<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value, or one for each etcd cluster")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![(
            None,
            T::deserialize(StrDeserializer::new(text))?,
        )]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        let values = BTreeMap::<EtcdCluster, T>::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Self(
            values
                .into_iter()
                .map(|(cluster, value)| (Some(cluster.name()), value))
                .collect(),
        ))
    }
}
