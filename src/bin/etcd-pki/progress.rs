//! A progress bar on a terminal, once the work has taken a second.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use etcd_pki::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Meter {
    started: Instant,
    /// Draws nothing unless standard error is a terminal, and clears itself when dropped.
    bar: OnceLock<ProgressBar>,
}

impl Meter {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            bar: OnceLock::new(),
        }
    }

    pub(crate) fn observe(&self, progress: Progress) {
        match progress {
            Progress::Waiting => drop(writeln!(
                io::stderr(),
                "waiting for another etcd-pki to release the store's lock"
            )),
            Progress::Issuing { done, total } => self.show("issuing", done, total),
            Progress::Writing { done, total } => self.show("writing", done, total),
            _ => {}
        }
    }

    fn show(&self, work: &'static str, done: usize, total: usize) {
        if self.started.elapsed() < PATIENCE {
            return;
        }
        let bar = self.bar.get_or_init(|| {
            let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(total as u64)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_prefix(work);
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    }
}
