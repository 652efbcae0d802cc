//! What Go demands of each link of a chain, and of the whole.

use std::collections::{HashMap, HashSet};

use time::OffsetDateTime;

use crate::report::{Code, Finding, LaterRule, count, list};
use crate::verify::files::refused;
use crate::verify::leaf::{Place, Sourced};
use crate::x509::go::structure::{Defect, SignatureFault};
use crate::x509::{Policies, Usage};

/// Why `issuer` may not stand on top of `below`, whose last certificate it is taken to have signed.
pub(super) fn link_faults(
    below: &[&Sourced],
    issuer: &Sourced,
    is_anchor: bool,
    now: OffsetDateTime,
) -> Vec<Finding> {
    let Some(child) = below.last() else {
        return Vec::new();
    };
    let mut faults = Vec::from_iter(issuer.hidden.clone());
    // A certificate that Go cannot parse is reported with its file, and its fields say little.
    if let Some(defect) = issuer.certificate.defect() {
        faults.extend(refused(&issuer.file, &issuer.certificate));
        if !matches!(defect, Defect::NegativeSerial) {
            return faults;
        }
    }
    let place = Place::of_last(below);
    let found = [
        name_fault(child, place, issuer),
        signature_fault(child, place, issuer),
        signer_fault(issuer, is_anchor),
        length_fault(issuer, below.len() as u64 - 1),
        issuer.unknown_extension(Place::Ca),
        issuer.out_of_date(Place::Ca, now),
    ];
    faults.extend(found.into_iter().flatten());
    faults
}

fn name_fault(child: &Sourced, place: Place, issuer: &Sourced) -> Option<Finding> {
    let (written, subject) = (child.certificate.issuer(), issuer.certificate.subject());
    (written != subject).then(|| {
        let message = format!(
            "{} names its issuer {written}, and the CA {subject} in {} writes that name with other \
             string types, case, spacing or order; Go compares the bytes",
            child.name(place),
            issuer.file,
        );
        let fix = "trust the CA certificate that it was issued from, or reissue it from this one";
        child.error(Code::IssuerNameEncoding, message, fix)
    })
}

fn signature_fault(child: &Sourced, place: Place, issuer: &Sourced) -> Option<Finding> {
    let key = issuer.certificate.public_key();
    let fault = child.certificate.check_signature(key).err()?;
    let ca = issuer.name(Place::Ca);
    Some(match fault {
        SignatureFault::Algorithm(algorithm) => weak_signature(child, place, algorithm),
        SignatureFault::IssuerKey => issuer.error(
            Code::KeyUnusable,
            format!("{ca} has a key that Go checks no signature with ({key})"),
            "make a new CA on RSA of 2048 bits or more, ECDSA or Ed25519, and reissue its leaves",
        ),
        SignatureFault::CannotCheck => issuer.error(
            Code::CannotJudge,
            format!("{ca} has a key whose signatures Go checks and etcd-pki cannot ({key})"),
            "try the files on etcd itself, or move to a CA on P-256 or RSA",
        ),
        SignatureFault::Mismatch => bad_signature(child, place, issuer),
    })
}

pub(super) fn weak_signature(sourced: &Sourced, place: Place, algorithm: &str) -> Finding {
    let message = format!(
        "{} is signed with {algorithm}, which Go refuses",
        sourced.name(place)
    );
    let fix = "reissue it with a plain SHA-256 signature";
    let is_sha1 = algorithm.replace('-', "").contains("SHA1");
    let finding = sourced.error(Code::WeakSignature, message, fix);
    finding.under_rule(is_sha1.then_some(LaterRule::NoSha1))
}

pub(super) fn bad_signature(child: &Sourced, place: Place, issuer: &Sourced) -> Finding {
    let message = format!(
        "{} names the key of {} as its signer, but the signature does not fit, so one of the two \
         was changed after it was made",
        child.name(place),
        issuer.name(Place::Ca),
    );
    let fix = format!(
        "restore this file and {} from their source, or reissue it",
        issuer.file
    );
    child.error(Code::BadSignature, message, fix)
}

fn signer_fault(issuer: &Sourced, is_anchor: bool) -> Option<Finding> {
    let certificate = &issuer.certificate;
    let reason = match (certificate.may_sign(), certificate.is_ca()) {
        (true, true) => return None,
        (true, false) if is_anchor => return None,
        (true, false) => "it is older than X.509 version 3, which Go allows only in the CA file",
        (false, true) => "its key usage lacks keyCertSign",
        (false, false) => "its basic constraints do not say CA:TRUE",
    };
    let message = format!(
        "{} may not sign certificates: {reason}",
        certificate.subject()
    );
    let fix = "sign it again on the same key and subject, with CA:TRUE and keyCertSign";
    Some(issuer.error(Code::NotACa, message, fix))
}

fn length_fault(issuer: &Sourced, intermediates: u64) -> Option<Finding> {
    let allowed = issuer
        .certificate
        .path_length()
        .filter(|most| *most < intermediates)?;
    let (ca, allowed) = (issuer.name(Place::Ca), count(allowed, "intermediate"));
    let message = format!("{ca} allows {allowed} below it, and the chain has {intermediates}");
    let fix =
        "trust the CA that signed the leaf directly, or sign this CA again with a higher pathlen";
    Some(issuer.error(Code::PathTooLong, message, fix))
}

/// What a whole chain breaks, whatever it is used for.
pub(super) fn chain_faults(chain: &[&Sourced]) -> Vec<Finding> {
    let mut faults = Vec::new();
    for (at, ca) in chain.iter().enumerate() {
        for (depth, sourced) in chain.iter().take(at).enumerate() {
            let refused = ca.certificate.refused_names(&sourced.certificate);
            if !refused.is_empty() {
                let message = format!(
                    "{} names {}, which the name constraints of {} do not allow; Go then refuses \
                     it for every name",
                    sourced.name(if depth == 0 { Place::Leaf } else { Place::Ca }),
                    list(refused.iter().map(|name| format!("`{name}`"))),
                    ca.name(Place::Ca),
                );
                let fix = "reissue it without those names, or from a CA that allows them";
                faults.push(sourced.error(Code::NameConstraint, message, fix));
            }
        }
    }

    if let Some(leaf) = chain.first()
        && !is_satisfied(chain)
    {
        let message = "the chain's policy constraints are not met: it requires a certificate \
                       policy that does not reach the leaf, or it maps anyPolicy";
        let fix = "reissue the leaf with a policy that its CAs carry, or trust its signer directly";
        faults.push(leaf.error(Code::PolicyConstraint, message.to_owned(), fix));
    }
    faults
}

/// The CAs whose own extended key usages leave out one of `usages`. Go holds the leaf to them.
pub(crate) fn usage_faults(chain: &[&Sourced], usages: &[Usage]) -> Vec<Finding> {
    let fault = |ca: &&Sourced| {
        let mut missing = usages
            .iter()
            .filter(|usage| !ca.certificate.allows(**usage))
            .peekable();
        missing.peek()?;
        let (name, missing) = (ca.name(Place::Ca), list(missing));
        let message = format!(
            "{name} lists extended key usages without {missing}, so no leaf below it has that usage"
        );
        let fix = "sign the CA again on the same key and subject, with no extended key usages";
        Some(ca.error(Code::IssuerUsage, message, fix))
    };
    chain.iter().skip(1).filter_map(fault).collect()
}

// Certificate policies (RFC 5280, 6.1), for a verifier that asks for no policy in particular.
//
// Such a verifier needs to know only whether any policy reaches the leaf. So the RFC's tree is
// kept as its lowest level alone: each policy there, with those that may continue it.

const ANY: &[u8] = &[0x55, 29, 32, 0];

type Level<'a> = HashMap<&'a [u8], Vec<&'a [u8]>>;

/// The trust anchor, last in `chain`, takes no part.
pub(super) fn is_satisfied(chain: &[&Sourced]) -> bool {
    let [leaf, intermediates @ .., _anchor] = chain else {
        return true;
    };
    let mut level = HashMap::from([(ANY, vec![ANY])]);
    // How many more certificates may pass before each rule takes hold.
    let [mut until_explicit, mut until_no_mapping, mut until_no_any] = [u64::MAX; 3];
    // Go stops reading mappings at the first certificate that has no policies.
    let mut has_policies = true;

    for Sourced { certificate, .. } in intermediates.iter().rev() {
        let (policies, is_self_issued) = (certificate.policies(), certificate.is_self_issued());
        has_policies &= !policies.asserted.is_empty();
        level = descend(&level, policies, until_no_any > 0 || is_self_issued);
        if until_no_mapping == 0 {
            for (from, _) in &policies.mappings {
                level.remove(from.as_slice());
            }
        } else if has_policies && !map(&mut level, policies) {
            return false;
        }

        for (left, limit) in [
            (&mut until_explicit, policies.require_explicit),
            (&mut until_no_mapping, policies.inhibit_mapping),
            (&mut until_no_any, policies.inhibit_any),
        ] {
            *left = left
                .saturating_sub((!is_self_issued).into())
                .min(limit.unwrap_or(u64::MAX));
        }
    }

    let policies = leaf.certificate.policies();
    let is_required = until_explicit <= 1 || policies.require_explicit == Some(0);
    !is_required || !descend(&level, policies, until_no_any > 0).is_empty()
}

/// The level that a certificate's policies make of the one above.
fn descend<'a>(above: &Level<'a>, policies: &'a Policies, any_counts: bool) -> Level<'a> {
    let expected: HashSet<&[u8]> = above.values().flatten().copied().collect();
    let asserted = || policies.asserted.iter().map(Vec::as_slice);
    let named =
        asserted().filter(|p| *p != ANY && (expected.contains(p) || above.contains_key(ANY)));
    let takes_all = any_counts && asserted().any(|policy| policy == ANY);
    let inherited = expected.iter().copied().filter(|_| takes_all);
    named
        .chain(inherited)
        .map(|policy| (policy, vec![policy]))
        .collect()
}

/// Applies a CA's mappings. False if one of them involves anyPolicy, which is forbidden.
fn map<'a>(level: &mut Level<'a>, policies: &'a Policies) -> bool {
    let mut mapped = Level::new();
    for (from, to) in &policies.mappings {
        if from == ANY || to == ANY {
            return false;
        }
        if level.contains_key(from.as_slice()) || level.contains_key(ANY) {
            mapped.entry(from).or_default().push(to);
        }
    }
    level.extend(mapped);
    true
}
