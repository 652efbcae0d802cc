//! Who trusts whom: one SVG for each family, with its trust files, its CAs and its leaves.
//!
//! A file that holds two CAs is drawn beside each of them, so that no two links cross.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display, Formatter};

use super::families::{Family, distinct};
use super::{Clipped, Faults, Health, Problem, escaped};
use crate::report::contents::CheckedCertificate;
use crate::report::finding::Finding;
use crate::text::counted;
use crate::value::show_date;
use crate::x509::Certificate;

/// How many families with nothing wrong are drawn. Every other family is.
const SOUND_FAMILIES: usize = 12;
/// How many files a box names.
const NAMES: usize = 3;

const WIDTH: usize = 1080;
const LINE: usize = 17;
const PADDING: usize = 7;
const GAP: usize = 8;

#[derive(Clone, Copy)]
struct Column {
    left: usize,
    width: usize,
}

const FILES: Column = Column {
    left: 1,
    width: 340,
};
const CAS: Column = Column {
    left: 415,
    width: 250,
};
const LEAVES: Column = Column {
    left: 739,
    width: 340,
};

impl Column {
    fn right(self) -> usize {
        self.left + self.width
    }

    /// How many characters fit. One of the style sheet's monospace font is 7.2 units wide.
    fn characters(self) -> usize {
        (self.width - 20) * 10 / 73
    }
}

pub(crate) struct Picture<'a> {
    pub(crate) families: &'a [Family<'a>],
    pub(crate) findings: &'a [Finding],
}

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.families.is_empty() {
            return Ok(());
        }
        writeln!(f, r#"<section id="trust"><h2>Who trusts whom</h2>"#)?;
        let folder = self.common_folder();
        write!(
            f,
            r#"<p class="hint">A dashed link is broken (✕) or in doubt (!)."#
        )?;
        if !folder.is_empty() {
            write!(f, " Files are under <code>{}</code>.", escaped(folder))?;
        }
        writeln!(f, r#"</p><div class="scroll"><div class="picture">"#)?;
        write!(f, r#"<svg viewBox="0 0 {WIDTH} 22" aria-hidden="true">"#)?;
        for (column, title) in [
            (FILES, "Files that trust the CA"),
            (CAS, "CA"),
            (LEAVES, "Leaves that it signed"),
        ] {
            let x = column.left + 10;
            write!(f, r#"<text class="column" x="{x}" y="14">{title}</text>"#)?;
        }
        writeln!(f, "</svg>")?;

        let families = self.families.iter();
        let faulty = families.take_while(|each| each.health != Health::Sound);
        let drawn = self.families.len().min(faulty.count() + SOUND_FAMILIES);
        let (drawn, left_out) = self.families.split_at(drawn);
        for family in drawn {
            draw(f, family, folder)?;
        }
        writeln!(f, "</div></div>")?;

        if !left_out.is_empty() {
            let cas = counted(left_out.len(), "more CA", "more CAs");
            let leaves = left_out.iter().map(|each| each.leaves.len()).sum();
            let leaves = counted(leaves, "leaf", "leaves");
            writeln!(
                f,
                r#"<p class="hint">Not drawn, with no problem of their own: {cas} and {leaves}.</p>"#
            )?;
        }
        let elsewhere = self.faults_not_drawn();
        if !elsewhere.is_empty() {
            write!(
                f,
                r#"<p class="hint">Also found, in files that are not drawn:"#
            )?;
            elsewhere
                .iter()
                .try_for_each(|fault| write!(f, " {fault}"))?;
            writeln!(f, "</p>")?;
        }
        writeln!(f, "</section>")
    }
}

impl Picture<'_> {
    fn files(&self) -> impl Iterator<Item = &str> {
        self.families.iter().flat_map(|family| {
            let leaves = family.leaves.iter().map(|leaf| leaf.checked.file.as_str());
            family.trust_files.keys().copied().chain(leaves)
        })
    }

    /// With its last slash. Empty if the files have none in common.
    fn common_folder(&self) -> &str {
        let common = self.files().reduce(|common, file| {
            let pairs = common.char_indices().zip(file.chars());
            let same = pairs.take_while(|((_, ours), theirs)| ours == theirs);
            &common[..same.last().map_or(0, |((at, c), _)| at + c.len_utf8())]
        });
        let common = common.unwrap_or_default();
        &common[..common.rfind('/').map_or(0, |at| at + 1)]
    }

    fn faults_not_drawn(&self) -> Faults {
        let leaves = self.families.iter().flat_map(|family| &family.leaves);
        let keys = leaves.filter_map(|leaf| leaf.checked.key.as_deref());
        let drawn: HashSet<_> = self.files().chain(keys).collect();
        let findings = self.findings.iter();
        let elsewhere = findings.filter(|finding| !drawn.contains(finding.file()));
        elsewhere.map(Problem::of).collect()
    }
}

/// A box. Its lines are SVG, in which names are already escaped.
struct Node {
    class: &'static str,
    lines: Vec<String>,
    /// That of its link to the CA.
    link: Health,
}

impl Node {
    fn new(health: Health, link: Health, heading: String) -> Self {
        Self {
            class: health.class(),
            lines: vec![format!(r#"<tspan class="head">{heading}</tspan>"#)],
            link,
        }
    }

    fn name(&mut self, name: &str, folder: &str, column: Column) {
        let within = name.strip_prefix(folder).unwrap_or(name);
        let short = Clipped(within, column.characters());
        let full = Clipped(name, 400);
        let line = format!(r#"<title>{full}</title><tspan class="name">{short}</tspan>"#);
        self.lines.push(line);
    }

    fn files(&mut self, files: &[&str], folder: &str, column: Column) {
        let named = if files.len() > NAMES {
            NAMES - 1
        } else {
            NAMES
        };
        for file in files.iter().take(named) {
            self.name(file, folder, column);
        }
        if files.len() > named {
            self.remark(&format!("and {} more", files.len() - named));
        }
    }

    fn remark(&mut self, words: &str) {
        self.lines
            .push(format!(r#"<tspan class="remark">{words}</tspan>"#));
    }

    fn problem(&mut self, health: Health, words: &str) {
        let (class, sign) = (health.class(), health.sign());
        self.lines.push(format!(
            r#"<tspan class="problem {class}">{sign} {words}</tspan>"#
        ));
    }

    fn height(&self) -> usize {
        self.lines.len() * LINE + 2 * PADDING
    }

    fn draw(&self, f: &mut Formatter<'_>, column: Column, top: usize) -> fmt::Result {
        let (Column { left, width }, class, height) = (column, self.class, self.height());
        write!(
            f,
            r#"<g class="node {class}"><rect x="{left}" y="{top}" width="{width}" height="{height}" rx="6"/>"#
        )?;
        for (at, line) in self.lines.iter().enumerate() {
            let (x, y) = (left + 10, top + PADDING + at * LINE + 13);
            write!(f, r#"<text x="{x}" y="{y}">{line}</text>"#)?;
        }
        writeln!(f, "</g>")
    }
}

fn trust_file_nodes(family: &Family<'_>, folder: &str) -> Vec<Node> {
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    for (name, file) in &family.trust_files {
        let key = (
            file.health(),
            file.has_ca,
            file.lacks_another,
            file.link,
            &file.faults,
        );
        alike.entry(key).or_default().push(name);
    }

    let mut nodes = Vec::new();
    for ((health, has_ca, lacks_another, link, faults), files) in alike {
        let heading = counted(files.len(), "trust file", "trust files");
        let mut node = Node::new(health, link, heading);
        node.files(&files, folder, FILES);
        if !has_ca {
            node.problem(link, "this CA is missing");
        } else if lacks_another {
            node.remark("this CA is there, and another is missing");
        }
        node.lines.extend(faults.iter().map(Problem::to_string));
        nodes.push(node);
    }
    nodes
}

fn leaf_nodes(family: &Family<'_>, folder: &str) -> Vec<Node> {
    let mut alike = BTreeMap::<_, Vec<&CheckedCertificate>>::new();
    for leaf in &family.leaves {
        let (role, has_trust) = (leaf.checked.role, leaf.checked.ca.is_some());
        let key = (leaf.health(), role, leaf.link, has_trust, &leaf.faults);
        alike.entry(key).or_default().push(leaf.checked);
    }

    let mut nodes = Vec::new();
    for ((health, role, link, has_trust, faults), leaves) in alike {
        let role = role.map(|role| role.to_string()).unwrap_or_default();
        let number = distinct(&leaves);
        let mut heading = counted(number, &format!("{role} leaf"), &format!("{role} leaves"));
        if leaves.len() > number {
            heading += &format!(", in {}", counted(leaves.len(), "file", "files"));
        }
        // An error in the leaf itself breaks its link to the CA, whoever trusts that CA.
        let arrow = if health == Health::Error {
            health
        } else {
            link
        };
        let mut node = Node::new(health, arrow, heading);
        let files: Vec<_> = leaves.iter().map(|leaf| leaf.file.as_str()).collect();
        node.files(&files, folder, LEAVES);
        if link != Health::Sound {
            let words = if has_trust {
                "refused by the trust file"
            } else {
                "no trust file was found"
            };
            node.problem(link, words);
        }
        node.lines.extend(faults.iter().map(Problem::to_string));
        nodes.push(node);
    }
    nodes
}

/// From the top down.
fn ca_nodes(family: &Family<'_>) -> Vec<Node> {
    let health = family.leaves.iter().map(|leaf| leaf.link).min();
    let health = health.unwrap_or(Health::Sound);
    let missing = family.lineage.missing.map(|subject| {
        let mut node = Node::new(health, health, "CA".to_owned());
        node.name(&subject.to_string(), "", CAS);
        node.problem(health, "in none of the trust files");
        node
    });
    let now = family.leaves.first().map(|leaf| leaf.checked.trace.now);
    let known = family.lineage.cas.iter().map(|ca| {
        let has_ended = now.is_some_and(|now| now > ca.not_after());
        let mut node = Node::new(health, Health::Sound, kind(ca).to_owned());
        node.name(&ca.subject().to_string(), "", CAS);
        let (end, digest) = (show_date(ca.not_after()), ca.fingerprint().short());
        if has_ended && health != Health::Sound {
            node.problem(health, &format!("expired on {end}"));
        } else {
            node.class = "ca";
            node.remark(&format!("ends {end}"));
        }
        node.remark(&format!("SHA-256 {digest}"));
        node
    });
    missing.into_iter().chain(known).collect()
}

fn kind(certificate: &Certificate) -> &'static str {
    if !certificate.is_ca() {
        "Not marked as a CA"
    } else if certificate.is_self_issued() {
        "CA"
    } else {
        "Intermediate CA"
    }
}

/// A column of nodes, and the gap between them.
struct Stack(Vec<Node>, usize);

impl Stack {
    fn height(&self) -> usize {
        let Self(nodes, gap) = self;
        let total: usize = nodes.iter().map(|node| node.height() + gap).sum();
        total.saturating_sub(*gap)
    }

    /// Each node with its top, when the stack is centred in `height`.
    fn placed(&self, height: usize) -> impl Iterator<Item = (&Node, usize)> {
        let mut next = (height - self.height()) / 2;
        self.0.iter().map(move |node| {
            let top = next;
            next += node.height() + self.1;
            (node, top)
        })
    }
}

fn draw(f: &mut Formatter<'_>, family: &Family<'_>, folder: &str) -> fmt::Result {
    let files = Stack(trust_file_nodes(family, folder), GAP);
    let cas = Stack(ca_nodes(family), 3 * GAP);
    let leaves = Stack(leaf_nodes(family, folder), GAP);
    let height = files.height().max(cas.height()).max(leaves.height()) + 3 * GAP;
    writeln!(
        f,
        r#"<svg class="family" viewBox="0 0 {WIDTH} {height}" aria-label="Who trusts {}, and what it signed">"#,
        Clipped(&family.lineage.signer(), 200),
    )?;

    let middle = |(node, top): (&Node, usize)| top + node.height() / 2;
    let anchor = cas.placed(height).next().map_or(0, middle);
    let signer = cas.placed(height).last().map_or(0, middle);
    for (node, top) in files.placed(height) {
        let from = (FILES.right(), middle((node, top)));
        link(f, from, (CAS.left, anchor), node.link)?;
        node.draw(f, FILES, top)?;
    }
    for (at, (node, top)) in cas.placed(height).enumerate() {
        if at > 0 {
            let (x, start) = (CAS.left + CAS.width / 2, top - cas.1);
            write!(
                f,
                r#"<g class="link ok"><path d="M{x} {start}V{top}m-4 -7l4 7l4 -7"/></g>"#
            )?;
        }
        node.draw(f, CAS, top)?;
    }
    for (node, top) in leaves.placed(height) {
        let to = (LEAVES.left, middle((node, top)));
        link(f, (CAS.right(), signer), to, node.link)?;
        node.draw(f, LEAVES, top)?;
    }
    for (stack, column, words) in [
        (&files, FILES, "no trust file"),
        (&leaves, LEAVES, "signed none of the leaves"),
    ] {
        if stack.0.is_empty() {
            let (x, y) = (column.left + 10, height / 2 + 4);
            write!(f, r#"<text class="remark" x="{x}" y="{y}">{words}</text>"#)?;
        }
    }
    writeln!(f, "</svg>")
}

/// An arrow. One that is not sound is dashed, and has a sign in its middle.
fn link(
    f: &mut Formatter<'_>,
    from: (usize, usize),
    to: (usize, usize),
    health: Health,
) -> fmt::Result {
    let ((x1, y1), (x2, y2), class) = (from, to, health.class());
    let (x, y) = (x1.midpoint(x2), y1.midpoint(y2));
    write!(
        f,
        r#"<g class="link {class}"><path class="line" d="M{x1} {y1}C{x} {y1} {x} {y2} {} {y2}"/>"#,
        x2 - 6
    )?;
    write!(f, r#"<path class="tip" d="M{x2} {y2}l-7 -4v8z"/>"#)?;
    if health != Health::Sound {
        let sign = health.sign();
        write!(
            f,
            r#"<circle cx="{x}" cy="{y}" r="9"/><text x="{x}" y="{}">{sign}</text>"#,
            y + 4
        )?;
    }
    write!(f, "</g>")
}
