//! Names for the leaves that a derived spec adds to its layout's.

use std::collections::{HashMap, HashSet};

use crate::deployment::{Home, Job, Program, TlsUse};
use crate::input::stem;
use crate::layout::rules::member_name;
use crate::layout::wanted::Wanted;
use crate::spec::Member;
use crate::spec::error::SpecError;
use crate::value::Name;

pub(super) struct LeafNames {
    /// In lower case.
    taken: HashSet<String>,
    /// The last number that was put after each name.
    numbers: HashMap<String, usize>,
}

impl LeafNames {
    pub(super) fn new(wanted: &Wanted, members: &[Member]) -> Self {
        let leaves = wanted.leaves.iter().map(|leaf| leaf.id.parts().1);
        let members = members.iter().map(|member| member.name.as_str());
        Self {
            taken: leaves.chain(members).map(str::to_ascii_lowercase).collect(),
            numbers: HashMap::new(),
        }
    }

    /// The program's name. If that is taken, the member's name is added to it, or else a number.
    pub(super) fn take_for(&mut self, used: &TlsUse) -> Result<Name, SpecError> {
        let base = usual_name(used);
        let with_member = used.member.iter().map(|member| format!("{base}-{member}"));
        let mut preferred = std::iter::once(base.clone()).chain(with_member);
        let number = self.numbers.entry(base.clone()).or_insert(1);
        loop {
            let text = preferred.next().unwrap_or_else(|| {
                *number += 1;
                format!("{base}-{number}")
            });
            let name = member_name(&used.manifest, &text)?;
            if self.taken.insert(name.as_str().to_ascii_lowercase()) {
                return Ok(name);
            }
        }
    }
}

fn usual_name(used: &TlsUse) -> String {
    let of_file = used.home().map(Home::file_name).map(stem);
    let of_file = of_file.unwrap_or_default();
    match (used.job, used.program) {
        (Job::DialsFrom(side), _) => format!("{}-dialler", side.role()),
        (Job::ServesProxy, _) => "grpc-proxy-server".to_owned(),
        (_, Program::Etcdctl) if !["", "tls"].contains(&&*of_file) => of_file,
        (_, program) => program.to_string().to_ascii_lowercase(),
    }
}
