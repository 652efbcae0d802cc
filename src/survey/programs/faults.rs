//! Findings for the faults that the readers met in the way that settings are given.

use super::process;
use crate::error::Remedy;
use crate::report::{Code, Finding, Severity};
use crate::scan::{BadValue, Fault, FaultKind, Reason, Workload};
use crate::survey::verdicts::Verdicts;

/// `program` is the one that the settings are for.
pub(super) fn report(
    faults: &[Fault],
    program: &str,
    workload: &Workload,
    verdicts: &mut Verdicts,
) {
    let findings = faults.iter().map(|fault| finding(fault, program, workload));
    verdicts.report.push_all(findings);
}

fn finding(Fault { kind, origin }: &Fault, program: &str, workload: &Workload) -> Finding {
    let error = |message, fix: &str| origin.error(Code::BadSetting, message, fix);
    let warning = |message, fix: &str| origin.warning(Code::BadSetting, message, fix);
    let owner = &workload.name;
    let exits = |cause: String, fix: &str| error(format!("{program} exits, since {cause}"), fix);
    match kind {
        FaultKind::Stray(word) if word == "\\" => exits(
            "a backslash with a space after it is passed on as an argument".to_owned(),
            "make the backslash the very last character of its line",
        ),
        FaultKind::Stray(word) => exits(
            format!("the argument `{word}` belongs to no flag"),
            "write each flag and its value as one argument, --flag=value",
        ),
        FaultKind::UnknownFlag { flag, fix } => exits(format!("it has no flag `{flag}`"), fix),
        FaultKind::NoValue(flag) => {
            exits(format!("{flag} has no value"), "give it one, or remove it")
        }
        FaultKind::Later(since, kind) => {
            let program = format!("from {since} on, {program}");
            let later = finding(&kind.clone().at(origin), &program, workload);
            later.with_severity(Severity::Warning)
        }
        FaultKind::NotBoolean(name) => exits(
            format!("the value of {name} is not a boolean"),
            "write true or false",
        ),
        FaultKind::BadValue { setting, value } => {
            let (cause, fix) = bad_value(setting, value);
            exits(cause, &fix)
        }
        FaultKind::DiscardedByAutoTls { setting, by } => warning(
            format!(
                "etcd ignores {setting} and accepts any caller, since {by} replaces that port's TLS settings"
            ),
            &format!("give the port a certificate and a key, and remove {by}"),
        ),
        FaultKind::Padded(name) => exits(
            format!("the path in {name} has a space around it"),
            "remove the space",
        ),
        FaultKind::Shadowed(variable) => exits(
            format!("{variable} is set as well as its flag"),
            "keep either the variable or the flag; releases before 3.4 allowed both",
        ),
        FaultKind::WrongType { key, expected } => exits(
            format!("`{key}` has the wrong type of value"),
            &format!("write it as {expected}"),
        ),
        FaultKind::BadConfigFile(cause) => Finding::error(
            Code::BadSetting,
            &origin.file,
            format!("etcd cannot read it as its --config-file: {cause}"),
            "mend the YAML",
        ),
        FaultKind::Unexpanded { setting, reference } => error(
            format!("nothing replaces `{reference}` in {setting}, so {program} gets it as it is"),
            "write the value out, or use the syntax for variables that this file has",
        ),
        FaultKind::Unset { setting, name } => error(
            format!("{program} takes {setting} from {name}, which {owner} does not set"),
            &format!("add {name} to the container's `env`"),
        ),
        FaultKind::LostFlag(flag) => error(
            format!(
                "systemd drops this line, so {program} runs without {flag} and the flags after it"
            ),
            "end the line before it, and each but the last of the command, with a backslash",
        ),
        FaultKind::Refused { by, cause, fix } => {
            let what = if *by == "systemd" { "unit" } else { "project" };
            error(format!("{by} refuses the {what}, since {cause}"), fix)
        }
        FaultKind::IgnoredBySystemd { what, cause, fix } => {
            warning(format!("systemd ignores {what}, {cause}"), fix)
        }
        FaultKind::LacksKey(name) => Finding::error(
            Code::FileMissing,
            name,
            format!(
                "there is no such key, and the kubelet does not start {owner} without it ({origin})"
            ),
            "add the key, or take it out of the pod",
        ),
        FaultKind::Unmodelled(setting) => {
            let message =
                format!("`{setting}` could bear on TLS, and its effect is not known here");
            let fix = "correct it if it is misspelt, or else judge the running member";
            let finding = origin.warning(Code::CannotJudge, message, fix);
            finding.with_remedy(Remedy::Doctor)
        }
        FaultKind::UnknownVariable { name, meant } => warning(
            format!("etcd has no variable {name}, and ignores it"),
            &format!("rename it to {meant}"),
        ),
        FaultKind::IgnoredKey { key, meant } => warning(
            format!("etcd ignores `{key}` in its configuration file"),
            &match meant {
                Some(meant) => format!("write it as `{meant}`, with a level of YAML for each dot"),
                None => "remove it, or use a release of etcd that has it".to_owned(),
            },
        ),
        FaultKind::Overridden { setting, by } => warning(
            format!(
                "etcd ignores {setting} and all its other flags and variables, since it is given {by}, which has no TLS settings"
            ),
            "move the settings into that file",
        ),
        FaultKind::NotLoaded(file) => Finding::warning(
            Code::BadSetting,
            &origin.file,
            format!("it starts etcd with no TLS settings, and does not load those in {file}"),
            "load that file, with EnvironmentFile= or --config-file, or remove it",
        ),
        FaultKind::EmptyInProbe(name) => warning(
            format!(
                "the kubelet replaces $({name}) with nothing in {program}, since the variable has a valueFrom"
            ),
            &format!("run the probe with `sh -c`, and write ${{{name}}}"),
        ),
        FaultKind::HealthCheckWithoutCa => {
            let message = "without ETCD_TRUSTED_CA_FILE, Bitnami's health check has no CA: depending on the image, it \
                fails on a private CA and keeps the pod unready, or verifies nothing";
            let fix = "probe a plain HTTP metrics port instead, or set ETCD_TRUSTED_CA_FILE if every client has a \
                certificate, since etcd then demands one";
            warning(message.to_owned(), fix)
        }
        FaultKind::Unopened {
            setting,
            path,
            cause,
        } => process::finding(cause, origin, setting, path),
        FaultKind::TooManyReplicas { replicas, limit } => Finding::error(
            Code::CannotJudge,
            &origin.file,
            format!("{owner} has {replicas} replicas, and only the first {limit} were judged"),
            "judge the others from a copy of the manifest with fewer replicas and a later spec.ordinals.start",
        ),
        FaultKind::Opaque => {
            let message = format!(
                "{program} in {owner} gets settings from a script, a file or a variable that cannot be read here"
            );
            let fix = "give that file as well, or judge the running member";
            let finding = Finding::warning(Code::CannotJudge, &origin.file, message, fix);
            finding.with_remedy(Remedy::Doctor)
        }
    }
}

/// What is wrong with a value of `setting`, and the fix.
pub(super) fn bad_value(setting: &str, BadValue { text, reason }: &BadValue) -> (String, String) {
    const URL_FORM: &str = "write it as https://HOST:PORT, with an IPv6 address in brackets";
    let (fault, fix) = match reason {
        Reason::EmptyItem => {
            let fix = "remove the comma that is too many, or the whole setting";
            return (format!("{setting} has an empty item"), fix.to_owned());
        }
        Reason::NotOneOf(words) | Reason::WrongKind(words) => {
            return (format!("{setting} is `{text}`"), format!("write {words}"));
        }
        Reason::Scheme => ("does not start with http, https, unix or unixs", URL_FORM),
        Reason::HostAndPort => ("is not a host and a port", URL_FORM),
        Reason::Path => (
            "has a path",
            "remove all that follows the port, even a lone slash",
        ),
        Reason::NotAnAddress => (
            "has no IP address to listen on",
            "use one of the machine's addresses, or 0.0.0.0; names belong in the advertised URLs",
        ),
        Reason::CipherSuite => (
            "is no cipher suite that Go knows",
            "use IANA's names, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, with no spaces between them",
        ),
    };
    (format!("`{text}` in {setting} {fault}"), fix.to_owned())
}
