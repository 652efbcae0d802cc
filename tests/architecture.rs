//! The shape of the source: imports go one way, and only the binary knows its own command line.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// The library's top-level modules. Each may use only those before it.
const ORDER: &str = "text value error notice x509 keyset secret network signer report verify spec state scan \
                     tls survey doctor ops adopt store output engine";

/// Flags of the binary that etcd, etcdctl, kops, kubectl, journalctl or sops have too, so the library
/// may name them.
const SHARED_FLAGS: &str =
    "--all --cacert --cert --decrypt --help --key --name --namespace --version";

#[test]
fn modules_depend_one_way() {
    assert_eq!(order_offences(&library(), ORDER), [""; 0]);
}

#[test]
fn the_library_names_no_command_or_flag() {
    let mut words = BTreeSet::new();
    read_help(&[], &mut words);
    assert!(words.contains("etcd-pki apply") && words.contains("--confirm"));
    words.retain(|word| !SHARED_FLAGS.split(' ').any(|flag| flag == word));
    assert_eq!(mentions(&library(), &words), [""; 0]);
}

#[test]
fn each_kind_of_offence_is_caught() {
    let low = r#"/// Not [`crate::high::Doc`], nor `etcd-pki apply --spec`.
        fn f() { crate::high::g("run etcd-pki \
            apply", "pass --spec", "etcd-pki applies --spec-file"); }"#;
    let files = [
        ("stray.rs", ""),
        ("high.rs", "use crate::low::A;"),
        ("low/c.rs", low),
    ];
    let files = files.map(|(name, text)| (name.to_owned(), code(text)));

    assert_eq!(
        order_offences(&files, "low high"),
        ["stray.rs is not in the list", "low/c.rs uses high"]
    );
    assert_eq!(
        mentions(
            &files,
            &["etcd-pki apply", "--spec"].map(String::from).into()
        ),
        ["low/c.rs names --spec", "low/c.rs names etcd-pki apply"]
    );
}

/// The name and the code of each file of the library's modules.
fn library() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&root) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if name.ends_with(".rs") && !name.starts_with("bin") && name != "lib.rs" {
            files.push((
                name.to_owned(),
                code(&std::fs::read_to_string(&path).unwrap()),
            ));
        }
    }
    assert!(files.len() > 1);
    files
}

/// The text without its comments, and with each string on one line.
fn code(text: &str) -> String {
    let lines = text.lines().map(str::trim_start);
    let lines = Vec::from_iter(lines.filter(|line| !line.starts_with("//")));
    lines.join("\n").replace("\\\n", "")
}

fn order_offences(files: &[(String, String)], order: &str) -> Vec<String> {
    let rank = |module| order.split(' ').position(|name| name == module);
    let mut offences = Vec::new();
    for (name, code) in files {
        let Some(own) = rank(first_word(name)) else {
            offences.push(format!("{name} is not in the list"));
            continue;
        };
        let used = BTreeSet::from_iter(code.split("crate::").skip(1).map(first_word));
        let later = used
            .into_iter()
            .filter(|module| rank(module).is_none_or(|other| other > own));
        offences.extend(later.map(|module| format!("{name} uses {module}")));
    }
    offences
}

fn mentions(files: &[(String, String)], words: &BTreeSet<String>) -> Vec<String> {
    let mut offences = Vec::new();
    for (name, code) in files {
        for word in words {
            if code
                .split(word)
                .skip(1)
                .any(|rest| first_word(rest).is_empty())
            {
                offences.push(format!("{name} names {word}"));
            }
        }
    }
    offences
}

/// Adds the long flags of a command, and the ways in which a message could name its subcommands.
fn read_help(command: &[&str], words: &mut BTreeSet<String>) {
    let mut binary = Command::new(env!("CARGO_BIN_EXE_etcd-pki"));
    let help = binary.args(command).arg("-h").output().unwrap().stdout;
    let mut section = "";
    for line in std::str::from_utf8(&help).unwrap().lines() {
        let text = line.trim_start();
        match (line.len() - text.len(), first_word(text)) {
            (0, _) => section = line,
            (2, name) if section == "Commands:" && name != "help" => {
                words.extend([format!("etcd-pki {name}"), format!("`{name}")]);
                read_help(&[command, &[name]].concat(), words);
            }
            (..=6, _) if text.starts_with('-') => {
                words.extend(text.find("--").map(|at| first_word(&text[at..]).to_owned()));
            }
            _ => {}
        }
    }
}

fn first_word(text: &str) -> &str {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    text.split(is_separator).next().unwrap()
}
