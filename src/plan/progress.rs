/// What an [`Engine`](crate::Engine) or a [`Project`](crate::Project) is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Another process holds the store's lock, and this one waits for it.
    Waiting,
    /// A rotation run holds the store's lease, and this one waits to see whether that run is alive.
    WatchingLease,
    /// Keys and certificates are being made.
    Issuing {
        /// How many are made.
        done: usize,
        /// How many there will be.
        total: usize,
    },
    /// Outputs are being written.
    Writing {
        /// How many are written.
        done: usize,
        /// How many there will be.
        total: usize,
    },
}
