//! Findings for a path that leads to no file.

use crate::deployment::{Missing, Origin};
use crate::error::Remedy;
use crate::verify::{Code, Finding};

/// `setting`, which is written at `origin`, has `path` as its value.
pub(super) fn finding(cause: &Missing, origin: &Origin, setting: &str, path: &str) -> Finding {
    let manifest = &*origin.file;
    let missing = |file: &str, message: String, fix: &str| {
        Finding::error(Code::FileMissing, file, message, fix)
    };
    let unsure = |message: String| {
        let fix = "copy the files from where it runs, and give those";
        Finding::warning(Code::CannotJudge, manifest, message, fix)
    };
    match cause {
        Missing::Object { kind, name } => missing(
            manifest,
            format!("it mounts the {kind} {name}, which is not among the inputs in its namespace"),
            &format!(
                "name the {kind}'s file as well, or pipe in `kubectl get {kind} {name} -o yaml`"
            ),
        ),
        Missing::Key { name, nearest } => {
            let hint = nearest
                .as_ref()
                .map(|key| format!("; the nearest it has is {key}"));
            missing(
                name,
                format!(
                    "{path} is opened, and there is no such key{}",
                    hint.unwrap_or_default()
                ),
                &format!("add the key, or correct {setting} in {manifest}"),
            )
        }
        Missing::OnNode { path, has_root } => {
            let file = path.display().to_string();
            let message = format!("{manifest} names it, and there is no such file");
            let fix = format!(
                "put the file there, or correct {setting} on line {}",
                origin.line
            );
            if *has_root {
                return missing(&file, message, &fix);
            }
            let fix = format!("{fix}; away from the node, give a copy of its files");
            missing(&file, message, &fix).with_remedy(Remedy::NameRoot)
        }
        Missing::Unreadable { file, reason } => Finding::error(
            Code::Unreadable,
            file,
            format!("could not be read: {reason}"),
            "mend it, or run as a user who may read it",
        ),
        Missing::KeyAsPath => Finding::error(
            Code::BadSetting,
            manifest,
            format!(
                "line {}: {setting} holds a private key, in place of the path of a file",
                origin.line
            ),
            "put the key in a file, and give its path; replace the key if a log has shown it",
        ),
        Missing::Unmounted => missing(
            manifest,
            format!("{setting} is {path}, which no volume provides"),
            "mount a volume with the file there, unless it is part of the image",
        ),
        Missing::Volume(name) => unsure(format!(
            "the volume {name} does not show {path} before it runs"
        )),
        Missing::Unknown => unsure(format!(
            "{setting} is {}, which is known only at run time",
            shown(path)
        )),
    }
}

/// A value with a part that is known only at run time, as a shell would write it.
pub(super) fn shown(value: &str) -> String {
    value.replace("${?", "${")
}
