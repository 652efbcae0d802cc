//! Turns the library's remedies into commands that work when pasted. Capitals mark what only the
//! user can fill in.

use std::fmt::Display;
use std::path::Path;

use etcd_pki::{Party, Remedy};

const PROGRAM: &str = "etcd-pki";

pub(crate) const DEFAULT_SPEC: &str = "pki.yaml";

/// The command for `remedy`, on the spec at `spec`.
pub(crate) fn command(remedy: &Remedy, spec: &Path) -> String {
    let on_spec = |words: String| {
        if spec == Path::new(DEFAULT_SPEC) {
            return format!("{PROGRAM} {words}");
        }
        // With `=`, a path that starts with a dash is still a value.
        let separator = if spec.to_string_lossy().starts_with('-') {
            '='
        } else {
            ' '
        };
        format!(
            "{PROGRAM} {words} --spec{separator}{}",
            quote(spec.display())
        )
    };
    let fixed = |words: &str| on_spec(words.to_owned());
    // The command that is running now, with more arguments. Of many clusters, it is for this one.
    let again_with = |more: &str| {
        let words = arguments_without(&["--all"]);
        let again = format!("{} {more}", each("", &words));
        if words.len() < arguments().count() {
            on_spec(again.trim().to_owned())
        } else {
            format!("{PROGRAM}{again}")
        }
    };
    match remedy {
        Remedy::Init if arguments().any(|word| word == "adopt") => fixed("init --from PATH"),
        Remedy::Init | Remedy::NameLayout => {
            fixed("init --layout LAYOUT --name NAME --member NAME=HOST")
        }
        Remedy::NameMembers if arguments().any(|word| word == "init" || word == "adopt") => {
            again_with("--member NAME=HOST")
        }
        Remedy::NameMembers => format!("${{EDITOR:-vi}} {}", quote(spec.display())),
        Remedy::NameHosts => {
            format!("{PROGRAM} verify --role ROLE --ca FILE --cert FILE --host HOST")
        }
        Remedy::Doctor => format!("{PROGRAM} doctor"),
        Remedy::NameRoot => again_with("--root DIR"),
        Remedy::NameSpec => format!(
            "{PROGRAM}{} --spec FILE",
            each("", &arguments_without(&["--all", "--spec"]))
        ),
        Remedy::NameKeyset if arguments().any(|word| word == "rotate") => again_with("KEYSET"),
        Remedy::NameKeyset => again_with("--keyset KEYSET"),
        Remedy::Passphrase => again_with("--passphrase-file FILE"),
        Remedy::OutputPassphrase => {
            format!("PKI_PASSPHRASE=PASSPHRASE {}", again_with("").trim_end())
        }
        Remedy::AgeIdentity => again_with("--identity FILE"),
        Remedy::Decrypt => fixed("apply --decrypt --identity FILE"),
        Remedy::HandOver => fixed("apply --hand-over"),
        Remedy::UseThisSpec => fixed("apply --use-this-spec"),
        Remedy::UseThisStore => fixed("apply --use-this-store"),
        Remedy::Force if arguments().any(|word| ["apply", "install", "plan"].contains(&&*word)) => {
            again_with("--force")
        }
        Remedy::Force
            if arguments().any(|word| word == "rotate")
                && !arguments().any(|word| ["run", "renew"].contains(&&*word)) =>
        {
            again_with("--force")
        }
        Remedy::Force => fixed("apply --force"),
        Remedy::NewCa { keysets, .. } => on_spec(format!("apply --new-ca{}", each("", keysets))),
        Remedy::NewCluster => again_with("--new-cluster"),
        Remedy::ReplaceNewer => again_with("--replace-newer"),
        Remedy::TakeOver => again_with("--take-over"),
        Remedy::Prune => again_with("--prune"),
        Remedy::Probe => fixed("probe"),
        Remedy::GatherEvidence => fixed("probe --format json"),
        Remedy::Verify => fixed("verify"),
        Remedy::Status => fixed("status"),
        Remedy::Plan => fixed("plan"),
        Remedy::Apply => fixed("apply"),
        Remedy::Install => fixed("install"),
        Remedy::MarkDelivered => fixed("install --by-hand"),
        Remedy::Deploy => fixed("deploy"),
        Remedy::Overwrite if arguments().any(|word| word == "install") => again_with("--overwrite"),
        Remedy::Overwrite => fixed("apply --overwrite"),
        Remedy::DropUnlisted => fixed("apply --drop-unlisted"),
        Remedy::Import => fixed("import PATH"),
        Remedy::ImportCa { keyset, .. } => on_spec(format!("import CERT KEY --keyset {keyset}")),
        Remedy::Stage { keysets, .. } => on_spec(format!("rotate stage{}", each("", keysets))),
        Remedy::StageExisting { keyset, .. } => {
            on_spec(format!("rotate stage {keyset} --cert FILE --key FILE"))
        }
        Remedy::Promote {
            keysets, confirm, ..
        } => on_spec(format!(
            "rotate promote{}{}",
            each("", keysets),
            confirming(confirm)
        )),
        Remedy::Retire {
            keysets, confirm, ..
        } => on_spec(format!(
            "rotate retire{}{}",
            each("", keysets),
            confirming(confirm)
        )),
        Remedy::Finish {
            keysets, confirm, ..
        } => on_spec(format!(
            "rotate finish{}{}",
            each("", keysets),
            confirming(confirm)
        )),
        Remedy::AnswerRequest => fixed("import SIGNED.crt ROOT.crt"),
        Remedy::RenewCa { keysets, .. } => on_spec(format!("rotate renew{}", each("", keysets))),
        Remedy::RenewCaWith { keyset, .. } => on_spec(format!("rotate renew {keyset} --cert FILE")),
        Remedy::Confirm { parties, .. } => again_with(confirming(parties).trim_start()),
        Remedy::SkipMembers { members, .. } => {
            again_with(each("--skip-member ", members).trim_start())
        }
        Remedy::Revoke { leaf, .. } => on_spec(format!("revoke {}", quote(leaf))),
        Remedy::Sign { leaf, .. } => on_spec(format!("sign FILE.csr --leaf {}", quote(leaf))),
        _ => format!("{PROGRAM} --help"),
    }
}

/// When to run the command for `remedy`, where running it at once could do harm.
pub(crate) fn condition(remedy: &Remedy) -> &'static str {
    match remedy {
        Remedy::Confirm { .. } => "once that is so",
        Remedy::SkipMembers { .. } => "if the member is dead",
        Remedy::Overwrite => "to replace them",
        Remedy::Decrypt => "if you mean to decrypt it",
        Remedy::HandOver => "if someone else holds the identity, and you mean to lose access",
        Remedy::UseThisSpec => "if the store is meant to follow this spec",
        Remedy::UseThisStore => "if you mean to give up what was done on the other",
        Remedy::NewCluster => "if its keys are meant to go there too",
        Remedy::ReplaceNewer => "if the current store is lost, and what it revoked may come back",
        Remedy::Force => "if you mean to, or nothing runs on the present files",
        Remedy::NewCa { .. } => "if nothing that runs relies on it",
        Remedy::TakeOver => "to take them over",
        _ => "try",
    }
}

fn arguments() -> impl Iterator<Item = String> {
    std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
}

/// The arguments but for these flags and their values.
fn arguments_without(flags: &[&str]) -> Vec<String> {
    let (mut words, mut kept) = (arguments(), Vec::new());
    while let Some(word) = words.next() {
        if flags.contains(&&*word) {
            words.next();
        } else if word
            .split_once('=')
            .is_none_or(|(flag, _)| !flags.contains(&flag))
        {
            kept.push(word);
        }
    }
    kept
}

fn confirming(parties: &[Party]) -> String {
    each("--confirm ", parties)
}

/// Each value after a space and `flag`.
fn each(flag: &str, values: &[impl Display]) -> String {
    values
        .iter()
        .map(|value| format!(" {flag}{}", quote(value)))
        .collect()
}

fn quote(word: impl Display) -> String {
    // Only a NUL cannot be quoted, and no argument or name has one.
    shlex::try_quote(&word.to_string())
        .unwrap_or_default()
        .into_owned()
}
