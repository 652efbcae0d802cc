//! Lists the system calls with which a run changes files, and makes a chosen one go wrong.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::jobs::Job;
use crate::support::{BINARY, Folder, Outcome, program, run};

/// A `?` lets strace skip a call that this architecture lacks.
const CALLS: &str = "?open,openat,write,writev,fsync,fdatasync,syncfs,?mkdir,mkdirat,?rename,\
                     ?renameat,renameat2,?link,linkat,?unlink,unlinkat,?rmdir,ftruncate";

/// The `nth` time that a run makes the system call `call`.
#[derive(Debug)]
pub(crate) struct Step {
    call: String,
    nth: usize,
    /// What it was in the run that listed it.
    #[expect(dead_code, reason = "shown by Debug")]
    example: String,
}

impl Step {
    pub(crate) fn syncs_the_file_system(&self) -> bool {
        self.call == "syncfs"
    }

    pub(crate) fn needs_space(&self) -> bool {
        !self.call.starts_with("unlink") && self.call != "rmdir"
    }
}

pub(crate) struct Strace(PathBuf);

impl Strace {
    pub(crate) fn find() -> Option<Self> {
        program("strace").map(Self)
    }

    pub(crate) fn steps(&self, job: &Job) -> Vec<Step> {
        let (outcome, trace) = self.run(&job.begin(), job.command, CALLS, None);
        outcome.ok();

        let mut counts = HashMap::new();
        let mut steps = Vec::new();
        for (call, arguments) in trace.lines().filter_map(|line| line.split_once('(')) {
            let nth = *counts.entry(call).and_modify(|n| *n += 1).or_insert(1);
            let only_reads = call.starts_with("open") && !arguments.contains("O_CREAT");
            let prints = arguments.starts_with("1<") || arguments.starts_with("2<");
            if !only_reads && !prints && !arguments.contains("= -1 E") {
                let (call, example) = (call.to_owned(), arguments.to_owned());
                steps.push(Step { call, nth, example });
            }
        }
        for call in ["write", "fsync", "rename"] {
            assert!(
                steps.iter().any(|step| step.call.starts_with(call)),
                "no {call}:\n{trace}"
            );
        }
        steps
    }

    /// `fault` is `signal=NAME` or `error=ERRNO`. Either way the call is not carried out.
    pub(crate) fn inject(
        &self,
        project: &Folder,
        command: &str,
        step: &Step,
        fault: &str,
    ) -> Outcome {
        let Step { call, nth, .. } = step;
        let injection = format!("--inject={call}:{fault}:when={nth}");
        self.run(project, command, call, Some(injection)).0
    }

    fn run(
        &self,
        project: &Folder,
        command: &str,
        calls: &str,
        injection: Option<String>,
    ) -> (Outcome, String) {
        let elsewhere = Folder::new();
        let mut strace = project.command(&self.0);
        strace
            .args(["--decode-fds", "--string-limit=0", "--output"])
            .arg(elsewhere.path("trace"));
        // strace counts each thread's calls by themselves. Told that there are no threads, rayon
        // does all the work on the main one, in an order that repeats from run to run.
        strace.arg(format!("--trace={calls},clone,clone3"));
        strace.arg("--inject=clone,clone3:error=ENOSYS");
        strace.args(injection).arg(BINARY).args(command.split(' '));
        (run(&mut strace), elsewhere.read("trace"))
    }
}
