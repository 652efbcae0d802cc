//! A progress bar on a terminal, once the work has taken a second.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use etcd_pki::Progress;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::screen::Stream;

const PATIENCE: Duration = Duration::from_secs(1);
const FRAME: Duration = Duration::from_millis(100);

/// A spinner, which becomes a bar for work that can be counted.
#[derive(Clone)]
pub(crate) struct Meter(ProgressBar);

impl Meter {
    /// Runs `job`. Nothing of the meter is left on the terminal afterwards.
    pub(crate) fn run<T>(job: impl FnOnce(Self) -> T) -> T {
        let bar = ProgressBar::hidden().with_style(style("{spinner} working, {elapsed}"));
        if !io::stderr().is_terminal() {
            return job(Self(bar));
        }

        let (running, ended) = mpsc::channel::<()>();
        let shown = bar.clone();
        // Without a thread there is no meter, and the work goes on.
        let painter = std::thread::Builder::new().spawn(move || {
            if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while ended.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
                    shown.tick();
                }
                shown.finish_and_clear();
            }
        });
        let result = job(Self(bar));
        drop(running);
        let _ = painter.map(|painter| painter.join());
        result
    }

    pub(crate) fn observe(&self, progress: Progress) {
        match progress {
            Progress::Waiting => {
                self.say("waiting for another etcd-pki to release the store's lock")
            }
            Progress::Issuing { done, total } => self.count("issuing", done, total),
            Progress::Writing { done, total } => self.count("writing", done, total),
            _ => {}
        }
    }

    pub(crate) fn say(&self, text: impl Display) {
        let _ = self.0.suspend(|| Stream::Errors.say(text));
    }

    fn count(&self, work: &'static str, done: usize, total: usize) {
        if done == 1 {
            self.0
                .set_style(style("{spinner} {prefix} {wide_bar} {percent}%"));
            self.0.set_prefix(work);
            self.0.set_length(total as u64);
        }
        self.0.set_position(done as u64);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
