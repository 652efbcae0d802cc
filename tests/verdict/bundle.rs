//! The files of one identity, and what is expected of them.

use etcd_pki::{RawFile, Report, Role, Verifier};

use crate::forge::{Draft, HOST, NOW};

#[derive(Clone)]
pub(crate) struct Bundle {
    pub(crate) ca: Vec<u8>,
    pub(crate) cert: Vec<u8>,
    pub(crate) key: Vec<u8>,
    pub(crate) crl: Option<Vec<u8>>,
    pub(crate) role: Role,
    pub(crate) host: &'static str,
}

impl Bundle {
    /// A peer's files: `leaf`, signed by the root `ca`.
    pub(crate) fn of(leaf: &Draft, ca: &Draft) -> Self {
        Self {
            ca: ca.self_signed().into(),
            cert: leaf.by(ca).into(),
            key: leaf.key.pem().into(),
            crl: None,
            role: Role::Peer,
            host: HOST,
        }
    }

    pub(crate) fn leaf(leaf: Draft) -> Self {
        Self::of(&leaf, &Draft::ca("ca"))
    }

    pub(crate) fn root(ca: Draft) -> Self {
        Self::of(&Draft::leaf(), &ca)
    }

    pub(crate) fn through(leaf: &Draft, middle: &Draft, root: &Draft) -> Self {
        Self::of(leaf, root).cert(leaf.by(middle) + &middle.by(root))
    }

    pub(crate) fn ca(self, ca: impl Into<Vec<u8>>) -> Self {
        Self {
            ca: ca.into(),
            ..self
        }
    }

    pub(crate) fn cert(self, cert: impl Into<Vec<u8>>) -> Self {
        Self {
            cert: cert.into(),
            ..self
        }
    }

    pub(crate) fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.into(),
            ..self
        }
    }

    pub(crate) fn crl(self, crl: impl Into<Vec<u8>>) -> Self {
        Self {
            crl: Some(crl.into()),
            ..self
        }
    }

    pub(crate) fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub(crate) fn host(self, host: &'static str) -> Self {
        Self { host, ..self }
    }

    pub(crate) fn verifier(&self) -> Verifier {
        let verifier = Verifier::from_file(RawFile::new("ca.crt", &self.ca), NOW);
        let verifier = verifier.hosts([self.host.parse().unwrap()]);
        match &self.crl {
            Some(crl) => verifier.crl(RawFile::new("ca.crl", crl)),
            None => verifier,
        }
    }

    pub(crate) fn report(&self) -> Report {
        let (cert, key) = (
            RawFile::new("tls.crt", &self.cert),
            RawFile::new("tls.key", &self.key),
        );
        self.verifier().check_files(cert, Some(key), self.role)
    }

    /// Asserts every finding, each written as `severity code file`.
    #[track_caller]
    pub(crate) fn finds(&self, expected: &[&str]) -> Report {
        let report = self.report();
        assert_eq!(summary(&report), expected, "\n{report}");
        assert_eq!(
            report.is_ok(),
            !expected.iter().any(|line| line.starts_with("error"))
        );
        report
    }

    #[track_caller]
    pub(crate) fn passes(&self) {
        drop(self.finds(&[]));
    }

    /// Asserts that there is this one finding, and that its message or fix has these words.
    #[track_caller]
    pub(crate) fn gives(&self, expected: &str, words: &str) {
        let finding = self.finds(&[expected]).findings()[0].to_string();
        assert!(finding.contains(words), "expected {words:?} in: {finding}");
    }
}

pub(crate) fn summary(report: &Report) -> Vec<String> {
    let findings = report.findings().iter();
    findings
        .map(|f| format!("{} {} {}", f.severity(), f.code(), f.file()))
        .collect()
}
