//! What the lines of a log mean. The table is the last one in `docs/findings.md`, so that the manual
//! and the program cannot differ.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use super::Code;

const MANUAL: &str = include_str!("../../docs/findings.md");

/// One row of the table.
#[derive(Debug)]
pub(crate) struct Symptom {
    /// Each is a list of texts that a line must have in turn.
    patterns: Vec<Vec<&'static str>>,
    /// The likeliest comes first.
    pub(crate) codes: Vec<Code>,
    pub(crate) about: About,
    pub(crate) meaning: &'static str,
    pub(crate) fix: &'static str,
}

/// Where the fault lies, as seen from the program that wrote the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub(crate) enum About {
    #[strum(serialize = "Their certificate")]
    TheirCertificate,
    #[strum(serialize = "Our certificate")]
    OurCertificate,
    /// A port scanner or a health check can cause it.
    #[strum(serialize = "Any caller")]
    AnyCaller,
    #[strum(serialize = "Our files")]
    OurFiles,
    Network,
}

static TABLE: LazyLock<(Vec<Symptom>, AhoCorasick)> = LazyLock::new(|| {
    let rows = MANUAL.lines().skip_while(|line| *line != "## Log lines");
    let rows = rows.filter(|line| line.starts_with("| `"));
    let symptoms =
        Vec::from_iter(rows.map(|row| Symptom::parse(row).expect("a test reads each row")));
    let patterns = symptoms.iter().flat_map(|symptom| &symptom.patterns);
    let longest = patterns.filter_map(|parts| parts.iter().max_by_key(|part| part.len()));
    let sieve = AhoCorasick::new(longest).expect("the patterns are few and short");
    (symptoms, sieve)
});

impl Symptom {
    /// Whether a line may show one. It is many times as fast as [`find`](Self::find).
    pub(crate) fn may_be_in(line: &[u8]) -> bool {
        TABLE.1.is_match(line)
    }

    /// The first symptom that `line` shows, and where the last text of its pattern starts.
    pub(crate) fn find(line: &str) -> Option<(&'static Self, usize)> {
        let start_of_last = |parts: &Vec<&str>| {
            let next = |(_, end): (usize, usize), part: &&str| {
                let start = end + line[end..].find(part)?;
                Some((start, start + part.len()))
            };
            Some(parts.iter().try_fold((0, 0), next)?.0)
        };
        let mut symptoms = TABLE.0.iter();
        symptoms
            .find_map(|symptom| Some((symptom, symptom.patterns.iter().find_map(start_of_last)?)))
    }

    fn parse(row: &'static str) -> Option<Self> {
        let cells = Vec::from_iter(row.trim_matches('|').split('|').map(str::trim));
        let [patterns, codes, about, meaning, fix] = cells.try_into().ok()?;
        let quoted = |cell: &'static str| cell.split('`').skip(1).step_by(2);
        Some(Self {
            patterns: quoted(patterns)
                .map(|text| text.split(" ... ").collect())
                .collect(),
            codes: quoted(codes)
                .map(str::parse)
                .collect::<Result<_, _>>()
                .ok()?,
            about: about.parse().ok()?,
            meaning,
            fix,
        })
    }
}
