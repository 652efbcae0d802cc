use std::path::PathBuf;

use etcd_pki::Doctor;
use time::OffsetDateTime;

use super::verify::Verdict;
use crate::context::{Context, Outcome};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Look only at this process; repeat it for several [default: every etcd, etcd-manager, gRPC
    /// proxy and API server]
    #[arg(long)]
    pid: Vec<u32>,
    /// Read this log; repeat it for several [default: etcd's own, from its file, pod or journal]
    #[arg(long, value_name = "FILE")]
    log: Vec<PathBuf>,
    #[command(flatten)]
    verdict: Verdict,
}

impl Args {
    pub(crate) fn run(self, context: &Context) -> Outcome {
        let doctor = Doctor::new(OffsetDateTime::now_utc());
        let window = self.verdict.expiry_window();
        let doctor = window.into_iter().fold(doctor, Doctor::expiry_window);
        let doctor = self.pid.into_iter().fold(doctor, Doctor::pid);
        let report = self.log.into_iter().fold(doctor, Doctor::log).check()?;
        self.verdict.print(report, context)
    }
}
