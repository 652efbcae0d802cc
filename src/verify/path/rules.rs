//! What Go demands of each link of a chain, and of the whole.

use time::OffsetDateTime;

use super::policy;
use crate::verify::code::Code;
use crate::verify::files::refused;
use crate::verify::finding::{Finding, LaterRule, count, list};
use crate::verify::sourced::{Place, Sourced};
use crate::x509::{Defect, SignatureFault, Usage};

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
    sourced
        .error(
            Code::WeakSignature,
            message,
            "reissue it with a plain SHA-256 signature",
        )
        .under_rule(
            algorithm
                .replace('-', "")
                .contains("SHA1")
                .then_some(LaterRule::NoSha1),
        )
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
        && !policy::is_satisfied(chain)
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
