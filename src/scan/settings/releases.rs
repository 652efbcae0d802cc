//! Which releases of etcd have which flags.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::clients::Program;
use crate::value::EtcdVersion;

pub(crate) struct Flag {
    pub(crate) name: &'static str,
    pub(crate) kind: ValueKind,
    /// The release that brought it, the first that lacks it, the next that has it, and so on.
    changes: Vec<EtcdVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum ValueKind {
    /// It takes no value after a space.
    Switch,
    Number,
    Duration,
    Text,
}

type Flags = HashMap<&'static str, Flag>;

static BY_PROGRAM: LazyLock<HashMap<&str, Flags>> = LazyLock::new(|| {
    let (mut table, mut heading) = (HashMap::<_, Flags>::new(), Vec::new());
    let lines = include_str!("releases.txt").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        if !line.starts_with(' ') {
            heading = line.split(' ').collect();
            continue;
        }
        // The file is part of the program, and every test of a flag reads all of it.
        let kind = heading[1].parse().expect("a kind of value");
        let releases = heading[2..]
            .iter()
            .flat_map(|range| range.split_terminator(".."));
        let changes = Vec::from_iter(releases.map(|text| text.parse().expect("a release")));
        for name in line.split_whitespace() {
            let changes = changes.clone();
            let flags = table.entry(heading[0]).or_default();
            flags.insert(
                name,
                Flag {
                    name,
                    kind,
                    changes,
                },
            );
        }
    }
    table
});

impl Program {
    /// `None` for a program whose flags are not all known.
    fn flags(self) -> Option<&'static Flags> {
        match self {
            Self::Etcd => BY_PROGRAM.get("etcd"),
            Self::GrpcProxy => BY_PROGRAM.get("grpc-proxy"),
            _ => None,
        }
    }

    /// The flag, if any release has it.
    pub(crate) fn flag(self, name: &str) -> Option<&'static Flag> {
        self.flags()?.get(name)
    }

    /// The names of a release's flags, in order.
    pub(crate) fn flags_in(self, release: EtcdVersion) -> Vec<&'static str> {
        let flags = self.flags().into_iter().flat_map(Flags::values);
        let mut names = Vec::from_iter(
            flags
                .filter(|flag| flag.is_in(release))
                .map(|flag| flag.name),
        );
        names.sort_unstable();
        names
    }
}

impl Flag {
    pub(crate) fn is_in(&self, release: EtcdVersion) -> bool {
        let passed = self
            .changes
            .iter()
            .filter(|change| release.includes(**change));
        passed.count() % 2 == 1
    }

    /// The release from which on no other has it.
    pub(crate) fn end(&self) -> Option<EtcdVersion> {
        self.changes.chunks(2).last()?.get(1).copied()
    }

    /// The next release after this one that brings it.
    pub(crate) fn start_after(&self, release: EtcdVersion) -> Option<EtcdVersion> {
        let mut starts = self.changes.iter().step_by(2).copied();
        starts.find(|start| !release.includes(*start))
    }
}
