//! `rotate run` on three live members.

use std::fs::{self, File};
use std::io;
use std::process::{Child, Stdio};
use std::time::Duration;

use etcd_pki::{
    ApplyOptions, Engine, ErrorKind, MemoryStore, Outcome, Party, RotationRun, RunStep, Spec,
};

use crate::fixture::{Running, assert_refuses, keep_client, now, shell_blocks, spec, with_etcd};
use crate::support::assert_error;
use crate::support::{BINARY, Cluster, Credentials, Folder, copy_tree, eventually, run, snapshot};
use crate::traffic::Traffic;

pub(crate) const MEMBERS: [&str; 3] = ["alpha", "bravo", "charlie"];

/// The test owns the members, so both commands ask it to act, and wait until it has.
const ASK: &str = r#"test -d "$PKI_OUT/members" && echo "${PKI_MEMBER:-deploy}" >asking && mv asking ask &&
    while test -e ask; do sleep 0.02; done"#;

/// Where a run is killed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kill {
    /// Around a step's writes to the store.
    InStep,
    BeforeCommand,
    /// The member is stopped, and not started.
    InRestart,
    AfterCommand,
}

pub(crate) struct Operator<'a> {
    live: &'a mut Running,
    /// More variables for the run.
    pub(crate) variables: Vec<(&'static str, String)>,
    traffic: Traffic,
    restarts: Vec<String>,
    /// Picks the kills, if there are to be any.
    random: Option<fastrand::Rng>,
    kills: Vec<Kill>,
}

impl<'a> Operator<'a> {
    pub(crate) fn new(live: &'a mut Running, seed: Option<u64>) -> Self {
        Self {
            traffic: Traffic::start(&live.cluster, &live.app),
            live,
            variables: Vec::new(),
            restarts: Vec::new(),
            random: seed.map(fastrand::Rng::with_seed),
            kills: Vec::new(),
        }
    }

    /// Runs the command, and again whenever it was killed. Returns its exit code and its last output.
    pub(crate) fn run(&mut self, flags: &str) -> (i32, String) {
        loop {
            let log = File::create(self.live.project.path("run.log")).unwrap();
            let mut command = self.live.project.command(BINARY);
            command
                .args(["rotate", "run", "--deploy", ASK, "--restart", ASK])
                .args(flags.split_whitespace())
                .envs(self.variables.iter().cloned());
            let mut child = command
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap();
            self.serve(&mut child);
            if let Some(code) = child.wait().unwrap().code() {
                return (code, self.live.project.read("run.log"));
            }
            // Waiting out a killed run's lease takes ten seconds, so it happens once.
            if self.kills.len() > 1 {
                fs::remove_file(self.live.project.path("store/etcd-pki/lease.json")).unwrap();
            }
        }
    }

    /// Does what the run asks until it ends.
    fn serve(&mut self, child: &mut Child) {
        let (ask, mut steps) = (self.live.project.path("ask"), 0);
        while child.try_wait().unwrap().is_none() {
            let log = self.live.project.read("run.log");
            let begun = ["==> stage", "==> cross-sign", "==> promote", "==> retire"]
                .into_iter()
                .filter(|step| log.contains(step))
                .count();
            if std::mem::replace(&mut steps, begun) < begun && self.kills(Kill::InStep, child) {
                break;
            }
            let Ok(request) = fs::read_to_string(&ask) else {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            };
            if !self.kills(Kill::BeforeCommand, child) {
                self.act(request.trim(), child);
            }
            fs::remove_file(&ask).unwrap();
        }
    }

    fn act(&mut self, request: &str, child: &mut Child) {
        if request == "deploy" {
            MEMBERS.iter().for_each(|member| self.live.deploy(member));
            self.live.deploy_app();
            self.traffic.restart_watch();
            self.traffic.assert_flowing();
            self.kills(Kill::AfterCommand, child);
            return;
        }
        let cluster = &self.live.cluster;
        for other in cluster
            .members
            .iter()
            .filter(|member| member.name != request)
        {
            cluster
                .etcd
                .ctl(
                    &other.client_url,
                    &self.live.app,
                    "get any --command-timeout=20s",
                )
                .ok();
        }
        self.live.cluster[request].stop();
        // It costs the next run ten seconds of waiting for the member, so it happens once.
        if !self.kills.contains(&Kill::InRestart) && self.kills(Kill::InRestart, child) {
            return;
        }
        self.live.cluster.launch(request);
        self.restarts.push(request.to_owned());
        if self.kills(Kill::AfterCommand, child) {
            self.live.assert_writes(&self.live.app);
        }
    }

    /// Each kind of kill comes at its first chance after the first kill, and then by the seed.
    fn kills(&mut self, kill: Kill, child: &mut Child) -> bool {
        let Some(random) = &mut self.random else {
            return false;
        };
        let is_new = !self.kills.is_empty() && !self.kills.contains(&kill);
        if !is_new && random.u8(..4) > 0 {
            return false;
        }
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        child.kill().unwrap();
        child.wait().unwrap();
        self.kills.push(kill);
        true
    }

    /// Checks that `rotations` rotations are behind the cluster, with these restarts of each member.
    pub(crate) fn assert_done(mut self, rotations: usize, restarts: usize, old: &Credentials) {
        self.traffic.assert_flowing();
        self.traffic.assert_nothing_lost();
        assert_eq!(self.restarts, MEMBERS.repeat(restarts), "{:?}", self.kills);
        let project = &self.live.project;
        project.pki("probe --strict").ok();
        for keyset in project.pki("status --format json").json()["keysets"]
            .as_array()
            .unwrap()
        {
            assert_eq!(keyset["phase"], "steady");
            assert_eq!(keyset["cas"].as_array().unwrap().len(), rotations + 1);
        }
        for member in &self.live.cluster.members {
            assert_refuses(
                member,
                &member.client_url,
                old,
                "certificate signed by unknown authority",
            );
        }
    }
}

#[test]
fn it_takes_six_restarts_and_three_when_cross_signed() {
    with_etcd("3.5", |etcd| {
        let mut live = Running::new(etcd, &MEMBERS);
        let old = keep_client(&live.project, "app", "old");
        let mut operator = Operator::new(&mut live, None);

        let (code, log) = operator.run("");
        assert_eq!((code, operator.restarts.len()), (1, 3), "{log}");
        assert!(log.contains("--confirm clients"), "{log}");
        let (code, log) = operator.run("--confirm clients");
        assert_eq!((code, operator.restarts.len()), (0, 6), "{log}");

        let (_, preview) = operator.run("--cross-sign --confirm clients --dry-run");
        let (code, log) = operator.run("--cross-sign --confirm clients");
        let steps = |log: &str| {
            Vec::from_iter(
                log.lines()
                    .filter(|line| line.starts_with("==>"))
                    .map(str::to_owned),
            )
        };
        assert_eq!((code, steps(&log)), (0, steps(&preview)), "{log}");
        operator.assert_done(2, 3, &old);
    });
}

#[test]
fn killed_at_seeded_points_it_ends_the_same() {
    let seed = std::env::var("PKI_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    with_etcd("3.4", |etcd| {
        let mut live = Running::new(etcd, &MEMBERS);
        let old = keep_client(&live.project, "app", "old");
        let mut operator = Operator::new(&mut live, Some(seed));
        for flags in ["--confirm clients", "--confirm clients --cross-sign"] {
            let (code, log) = operator.run(flags);
            assert_eq!(code, 0, "{log} {:?}", operator.kills);
        }
        for kill in [
            Kill::InStep,
            Kill::BeforeCommand,
            Kill::InRestart,
            Kill::AfterCommand,
        ] {
            assert!(operator.kills.contains(&kill), "{:?}", operator.kills);
        }
        operator.assert_done(2, 3, &old);
    });
}

#[test]
fn it_stops_at_the_first_failure_with_the_cluster_working() {
    with_etcd("3.5", |etcd| {
        let mut live = Running::new(etcd, &MEMBERS);
        let attempt = |live: &Running, commands: &str| {
            live.project.pki(&format!(
                "rotate run --confirm clients --wait 1s {commands}"
            ))
        };
        let noting = r#"--deploy true --restart 'echo "$PKI_MEMBER" >>restarted'"#;

        let before = snapshot(live.project.root());
        attempt(&live, &format!("{noting} --skip-member bravo"))
            .exits(1)
            .says("its quorum");
        live.cluster["bravo"].stop();
        attempt(&live, noting).exits(1).says("bravo is not healthy");
        assert!(before == snapshot(live.project.root()));
        live.restart("bravo");
        live.assert_writes(&live.app);

        attempt(&live, "--deploy 'exit 3' --restart 'touch restarted'")
            .exits(2)
            .says("stopped at `deploy`")
            .says("3");
        attempt(&live, "--deploy true --restart false")
            .exits(2)
            .says("stopped at `restart alpha`");
        attempt(&live, noting)
            .exits(2)
            .says("stopped at `restart alpha`: it has not loaded");
        assert_eq!(live.project.read("restarted"), "alpha\n");
        live.assert_writes(&live.app);
    });
}

#[test]
fn an_engine_does_the_same_with_callbacks() {
    with_etcd("3.5", |etcd| {
        let mut cluster = Cluster::new(etcd, &["alpha"]);
        let engine =
            Engine::new(&Spec::parse(spec(&cluster)).unwrap(), MemoryStore::new()).unwrap();
        let (out, member) = (Folder::new(), cluster["alpha"].folder.root().to_owned());
        let deploy = |outcome: &Outcome| {
            for output in outcome.outputs() {
                out.write(output.path(), output.expose_contents());
            }
            copy_tree(&out.path("members/alpha"), &member);
            Ok(())
        };
        deploy(&engine.apply(&ApplyOptions::default(), now()).unwrap()).unwrap();
        let app = Credentials::client(&out.path("clients/app"));
        cluster.start(&app);

        let run = RotationRun::new().cross_sign(true).confirm(Party::Clients);
        let failed = engine.run_rotation(&run, deploy, |_| Err(io::Error::other("no")), now());
        let alpha = RunStep::Restart("alpha".parse().unwrap());
        assert_error(failed, ErrorKind::RunStopped, &alpha.to_string());
        let restart = |name: &str| {
            cluster.launch(name);
            Ok(())
        };
        let steps = engine.run_rotation(&run, deploy, restart, now()).unwrap();
        assert!(
            matches!(&steps[..], [RunStep::Resume(_), RunStep::Deploy, last] if *last == alpha)
        );
        etcd.assert_writes(&cluster.endpoints(), &app);
    });
}

#[test]
fn the_commands_in_the_manual_are_accepted() {
    with_etcd("3.5", |etcd| {
        let project = Folder::with_spec(&spec(&Cluster::new(etcd, &MEMBERS)));
        project.pki("apply").ok();
        let blocks = shell_blocks("rotation.md");
        let blocks = Vec::from_iter(blocks.iter().filter(|block| block.contains("rotate run")));
        assert_eq!(blocks.len(), 2);
        for block in blocks {
            let words = shlex::split(block).unwrap();
            run(project.command(BINARY).args(&words[1..]).arg("--dry-run"))
                .ok()
                .says("restart charlie");
            for pair in words
                .windows(2)
                .filter(|pair| ["--deploy", "--restart"].contains(&pair[0].as_str()))
            {
                run(project.command("sh").args(["-n", "-c", &pair[1]])).ok();
            }
        }
    });
}

#[test]
fn a_second_run_is_refused_and_a_signal_reaches_the_command() {
    with_etcd("3.5", |etcd| {
        let live = Running::new(etcd, &MEMBERS[..1]);
        let project = &live.project;
        let slow = r#"sh -c 'trap "echo >signalled; exit 1" TERM; echo >begun; while sleep 0.1; do :; done; sleep 1'; true"#;
        let mut first = project.command(BINARY);
        first.args(["rotate", "run", "--deploy", slow, "--restart", "true"]);
        let mut first = first
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the command", || fs::read(project.path("begun")));
        let second = "rotate run --deploy 'touch second' --restart false --format json";
        assert_eq!(
            project.pki(second).exits(1).json()["error"]["code"],
            "run-in-progress"
        );
        assert!(!project.path("second").exists());

        project.run("sh", &format!("-c 'kill {}'", first.id())).ok();
        assert_eq!(first.wait().unwrap().code(), Some(2));
        eventually("the signal", || fs::read(project.path("signalled")));
        project
            .pki(second)
            .exits(2)
            .never_says("waiting to see")
            .says("stopped at `restart alpha`");
    });
}
