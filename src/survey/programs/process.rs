//! One process, and the files that its settings name.

use std::sync::Arc;

use super::access;
use crate::error::Remedy;
use crate::report::{Code, Finding};
use crate::scan::{
    Authority, CANDIDATES, Container, EtcdUrl, File, Files, Group, Invocation, Job, Kind, Machine,
    Missing, Opened, Origin, Pair, Pod, Program, Setting, Site, TlsUse, Trigger, UsedFile,
    Workload,
};
use crate::survey::catalog::{Case, Catalog, CrlFile, exposed};
use crate::survey::check::{Options, unreadable};
use crate::survey::verdicts::Verdicts;
use crate::value::Url;
use crate::x509::Role;

/// Where a pod runs.
pub(super) struct Place<'a> {
    pub(super) catalog: &'a Catalog<'a>,
    pub(super) workload: &'a Workload,
    pub(super) pod: &'a Pod,
    pub(super) machine: Machine<'a>,
}

impl<'a> Place<'a> {
    pub(super) fn new(
        catalog: &'a Catalog<'a>,
        site: &'a Site<'a>,
        workload: &'a Workload,
        pod: &'a Pod,
    ) -> Self {
        Self {
            catalog,
            workload,
            pod,
            machine: workload.machine(pod, site),
        }
    }
}

/// A program at its place, with its settings.
pub(super) struct Process<'a> {
    pub(super) place: &'a Place<'a>,
    pub(super) container: &'a Container,
    pub(super) run: &'a Invocation,
    uses: &'a [TlsUse],
    /// The survey's, with the release of this etcd.
    pub(super) options: Options,
}

impl<'a> Process<'a> {
    pub(super) fn new(
        place: &'a Place<'a>,
        container: &'a Container,
        run: &'a Invocation,
        uses: &'a [TlsUse],
    ) -> Self {
        let mut options = place.catalog.options.clone();
        if run.serves() {
            options.lookup.version = Some(run.release());
        }
        Self {
            place,
            container,
            run,
            uses,
            options,
        }
    }

    /// Such as `the livenessProbe's etcdctl`.
    pub(super) fn title(&self) -> String {
        match self.run.trigger {
            Trigger::Hook(hook) => format!("the {hook}'s {}", self.run.title()),
            Trigger::Start | Trigger::ByHand => self.run.title(),
        }
    }

    /// Where a setting is written, or else where the run is.
    pub(super) fn origin(&self, setting: Option<&'a Setting>) -> &'a Origin {
        setting.map_or(&self.run.origin, |setting| &setting.origin)
    }

    /// A finding for a setting, or for the lack of one, that stops the program from starting or
    /// connecting.
    pub(super) fn refusal(
        &self,
        setting: Option<&'a Setting>,
        message: String,
        fix: &str,
    ) -> Finding {
        self.origin(setting).error(Code::BadSetting, message, fix)
    }

    /// The setting that names one file of its use for `job`, and that file. If there is no such
    /// file, that is reported.
    fn file(
        &self,
        job: Job,
        part: fn(&TlsUse) -> &Option<UsedFile>,
        verdicts: &mut Verdicts,
    ) -> Option<(&'a Setting, Option<File>)> {
        let used = self.uses.iter().find(|each| each.job == job)?;
        let (setting, opened) = part(used).as_ref()?.named.as_ref()?;
        let (name, origin) = (&setting.name, &setting.origin);
        let file = self.claim(name, origin, setting.text(), opened, verdicts);
        Some((setting, file))
    }

    /// Opens a file that the program finds by itself, in a folder that `setting` names.
    pub(super) fn open_path(
        &self,
        setting: &str,
        path: &str,
        verdicts: &mut Verdicts,
    ) -> Option<File> {
        let opened = self.files().open(path);
        self.claim(setting, &self.run.origin, path, &opened, verdicts)
    }

    fn claim(
        &self,
        setting: &str,
        origin: &Origin,
        path: &str,
        opened: &Result<Opened, Missing>,
        verdicts: &mut Verdicts,
    ) -> Option<File> {
        let opened = match opened {
            Ok(opened) => opened,
            Err(_) if self.run.has_unexpanded(setting) => return None,
            Err(cause) => {
                verdicts.report.push(finding(cause, origin, setting, path));
                return None;
            }
        };
        if let Some(user) = &self.container.user
            && self.run.trigger != Trigger::ByHand
        {
            let storage = self.place.machine.storage;
            let is_in_container = !self.container.image.is_empty();
            let program = if self.run.trigger == Trigger::Start {
                self.title()
            } else {
                self.server().to_string()
            };
            let denial = access::check(opened, user, is_in_container, &program, storage);
            verdicts.report.push_all(denial);
        }
        verdicts.claim_for_setting(&opened.file);
        Some(opened.file.clone())
    }

    pub(super) fn trust(&self, job: Job, verdicts: &mut Verdicts) -> Option<Arc<Authority>> {
        let (setting, file) = self.file(job, |used| &used.trust, verdicts)?;
        verdicts.lacks_trust |= file.is_none();
        let file = file?;
        self.check_mounted_key(setting.text(), &file, verdicts);

        // The program loads it whether or not a leaf here is judged against it.
        let authority = Authority::of_setting(&file, setting.to_string());
        let answer = authority.check_alone(&self.options, false);
        let errors = answer.findings().iter().filter(|each| each.is_error());
        verdicts.report.push_all(errors.cloned());
        Some(authority)
    }

    pub(super) fn crl(&self, job: Job, verdicts: &mut Verdicts) -> Option<CrlFile> {
        let crl = CrlFile::read(&self.file(job, |used| &used.crl, verdicts)?.1?);
        verdicts.report.merge(crl.check_alone(&self.options));
        Some(crl)
    }

    /// A case for the certificate and key that two settings name.
    pub(super) fn identity(
        &self,
        job: Job,
        pair: &Pair<'a>,
        role: Role,
        verdicts: &mut Verdicts,
    ) -> Option<Case> {
        if let Some(given) = pair.certificate.xor(pair.key) {
            let [certificate, key] = &pair.names;
            let message = format!("{} has only one of {certificate} and {key}", self.title());
            let finding = self.refusal(Some(given), message, "give both");
            verdicts.report.push(finding);
        }
        let leaf = self.file(job, |used| &used.certificate, verdicts);
        let key = self.file(job, |used| &used.key, verdicts);
        let mut case = Case::new(&leaf?.1?, role, None);
        case.key = key.and_then(|(_, file)| file);
        case.version = self.options.lookup.version;
        case.leaf_setting = pair.certificate.map(Setting::to_string);
        case.key_setting = pair.key.map(Setting::to_string);
        self.check_ca_keys(&case.leaf, verdicts);
        Some(case)
    }

    /// Judges a case. `user` tells the report how its files are used, such as `as etcd's --cert-file`.
    pub(super) fn judge(&self, case: &Case, user: &str, verdicts: &mut Verdicts) {
        let mut answer = case.judge(&self.options);
        answer.amend(|finding| amend(finding, case, self.place.catalog));
        verdicts.add(case, answer, Some(user));
    }

    /// The URLs among `texts`, which `setting` gives. Those that cannot be read are reported.
    pub(super) fn urls<'t>(
        &self,
        setting: Option<&'a Setting>,
        texts: impl Iterator<Item = &'t str>,
        verdicts: &mut Verdicts,
    ) -> Vec<Url> {
        let name = setting.map_or("the default endpoint", |setting| &setting.name);
        let mut urls = Vec::new();
        for text in texts.filter(|text| !text.starts_with("unix")) {
            match text.parse::<Url>() {
                Ok(url) => urls.push(url),
                Err(_)
                    if text.contains('$')
                        && (text.starts_with("http://") || self.run.has_unexpanded(name)) => {}
                Err(_) if text.contains('$') => {
                    let (text, file) = (shown(text), &self.origin(setting).file);
                    let message =
                        format!("{name} has {text}, whose host is known only at run time");
                    let fix = "check the certificate against the real address";
                    let finding = Finding::warning(Code::CannotJudge, file, message, fix);
                    verdicts.report.push(finding.with_remedy(Remedy::NameHosts));
                }
                // The faults of its settings, or the rules for its first start, say so already.
                Err(_)
                    if self.run.program == Program::Etcd
                        && EtcdUrl::parse(text, self.run.release()).is_err() => {}
                Err(error) => {
                    let finding = self.refusal(setting, format!("{name}: {error}"), "mend the URL");
                    verdicts.report.push(finding);
                }
            }
        }
        urls
    }

    /// The URLs that a setting lists.
    pub(super) fn urls_of(
        &self,
        setting: Option<&'a Setting>,
        verdicts: &mut Verdicts,
    ) -> Vec<Url> {
        let texts = setting.into_iter().flat_map(Setting::items);
        self.urls(setting, texts, verdicts)
    }

    /// Whether a setting that is absent has its default. A file of variables by itself may be only
    /// a part of what its unit gives.
    pub(super) fn shows_all_settings(&self) -> bool {
        let is_part =
            self.place.workload.kind == Kind::ConfigFile && !self.run.is_from_config_file();
        !is_part && !self.run.is_opaque()
    }

    /// Whether etcd's data directory is at hand and has a log, or is closed to this user.
    pub(super) fn has_data(&self) -> bool {
        if self.place.workload.kind == Kind::Process {
            return true;
        }
        let log = match (self.run.get("wal-dir"), self.run.get("data-dir")) {
            (Some(log), _) => log.to_owned(),
            (None, Some(data)) => format!("{}/member/wal", data.trim_end_matches('/')),
            (None, None) => return false,
        };
        // A folder that is there cannot be read as a file.
        matches!(self.files().open(&log), Err(Missing::Unreadable { .. }))
    }

    fn files(&self) -> Files<'a> {
        let namespace = self.place.workload.namespace.as_deref();
        self.container.files(&self.place.machine, namespace)
    }

    /// The container's main program. A probe shares its user, and so its lack of access.
    fn server(&self) -> Program {
        let main = self.container.invocations.first();
        main.map_or(self.run.program, |run| run.program)
    }

    /// Warns of a CA key that the container can read in the Secret that holds `leaf`.
    fn check_ca_keys(&self, leaf: &File, verdicts: &mut Verdicts) {
        let Group::Secret { name, .. } = &*leaf.group else {
            return;
        };
        let keys = self.place.catalog.loose.ca_keys_beside(leaf);
        let mounted = keys.filter(|key| self.files().shows(name, &key.file_name));
        verdicts.report.push_all(mounted.map(|key| exposed(key)));
    }

    /// Warns of the key of the trust file at `path`, if etcd's container mounts it from the node.
    fn check_mounted_key(&self, path: &str, trust: &File, verdicts: &mut Verdicts) {
        let is_on_node = matches!(
            self.place.workload.kind,
            Kind::ConfigFile | Kind::Service | Kind::Process
        ) && self.container.image.is_empty();
        // The API server's folder has the CA keys by design, for the controllers beside it.
        if is_on_node || self.run.program == Program::KubeApiserver {
            return;
        }
        let (stem, _) = path.rsplit_once('.').unwrap_or((path, ""));
        for path in [format!("{stem}.key"), format!("{stem}-key.pem")] {
            if let Ok(key) = self.files().open(&path).map(|opened| opened.file)
                && key.group == trust.group
                && key.has_key_of(trust)
            {
                verdicts.report.push(exposed(&key));
            }
        }
    }
}

// Findings for a path that leads to no file.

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
            let mut message = format!("{path} is opened, and there is no such key");
            if let Some(key) = nearest {
                message += &format!("; the nearest it has is {key}");
            }
            let fix = format!("add the key, or correct {setting} in {manifest}");
            missing(name, message, &fix)
        }
        Missing::OnNode { path, has_root } => {
            let file = path.display().to_string();
            let message = format!("{manifest} names it, and there is no such file");
            let fix = format!("put the file there, or correct {setting} ({origin})");
            if *has_root {
                return missing(&file, message, &fix);
            }
            let fix = format!("{fix}; away from the node, give a copy of its files");
            missing(&file, message, &fix).with_remedy(Remedy::NameRoot)
        }
        Missing::Unreadable { file, reason } => {
            unreadable(file, reason, "mend it, or run as a user who may read it")
        }
        Missing::KeyAsPath => Finding::error(
            Code::BadSetting,
            manifest,
            format!(
                "line {}: {setting} holds a private key, in place of the path of a file",
                origin.line
            ),
            "put the key in a file, and give its path; replace the key if a log has shown it",
        ),
        Missing::Hidden(by) => missing(
            manifest,
            format!("{setting} is {path}, which {by} hides from the program"),
            &format!("move the file, or take {by} out of the unit"),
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

// Where a setting may point at the wrong file, says so in the fix.

pub(super) fn amend(finding: Finding, case: &Case, catalog: &Catalog<'_>) -> Finding {
    let fix = match finding.code() {
        Code::KeyMismatch => other_key(case, catalog),
        Code::UsageMissing | Code::HostNotCovered | Code::CommonNameOnly => {
            other_leaf(case, catalog).map(|fix| format!("{fix}; or {}", finding.fix()))
        }
        Code::UnknownIssuer => other_issuer(case, catalog),
        _ => None,
    };
    match fix {
        Some(fix) => finding.with_fix(fix),
        None => finding,
    }
}

fn other_key(case: &Case, catalog: &Catalog<'_>) -> Option<String> {
    let (setting, leaf) = (case.key_setting.as_ref()?, &case.leaf);
    let mut named = catalog.index.set(leaf);
    let (key, leaf) = (named.find(|key| key.has_key_of(leaf)), &leaf.name);
    Some(match key {
        Some(key) => format!(
            "point {setting} at {}, which is the key of {leaf}",
            key.name
        ),
        None => format!(
            "point {setting} at the key that {leaf} was issued for, or reissue it for this key"
        ),
    })
}

/// Trusting the leaf's CA is the last resort, since every other leaf of that CA then gets in too.
fn other_issuer(case: &Case, catalog: &Catalog<'_>) -> Option<String> {
    let (setting, trust) = (case.leaf_setting.as_ref()?, case.trust.as_ref()?);
    let any = || {
        format!(
            "point {setting} at a certificate from a CA in {}",
            trust.name
        )
    };
    let first = other_leaf(case, catalog).unwrap_or_else(any);
    let trust_setting = trust.setting.as_ref().unwrap_or(&trust.name);
    Some(format!(
        "{first}, or reissue this one; if an intermediate is missing, append it; if its CA is meant \
         to be trusted, correct {trust_setting}"
    ))
}

/// A leaf in the same folder or Secret that would do, and whose name says that it is for the role.
fn other_leaf(case: &Case, catalog: &Catalog<'_>) -> Option<String> {
    let setting = case.leaf_setting.as_ref()?;
    let would_do = |leaf: &&File| {
        let other = Case {
            leaf: File::clone(leaf),
            key: None,
            ..case.clone()
        };
        leaf.likely_role() == case.role
            && case.trust.is_some()
            && other.judge(catalog.options).is_ok()
    };
    let leaves = catalog.loose.leaves.iter().copied();
    let beside = leaves.filter(|leaf| leaf.group == case.leaf.group);
    let name = &beside.take(CANDIDATES).find(would_do)?.name;
    Some(format!(
        "point {setting} at {name}, and the key's setting at its key"
    ))
}
