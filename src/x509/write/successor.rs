//! A leaf that replaces one which another tool made.
//!
//! Other programs may rely on anything in it: an email address, a second usage, the order of its
//! subject. So its successor copies the subject and the extensions byte for byte, and changes only
//! what the template asks for.

use std::collections::HashSet;
use std::hash::Hash;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::certificate::{
    EXTENSIONS, Purpose, SUBJECT, Template, VERSION, extensions_field, extensions_of, id_of,
    version_of,
};
use super::subject::Subject;
use crate::x509::certificate::Certificate;
use crate::x509::der::{self, BIT_STRING, BOOLEAN, Element, OCTET_STRING, SET, primitive};
use crate::x509::go::extensions::{
    ALT_NAMES, AUTHORITY_KEY_ID, AltNames, BASIC_CONSTRAINTS, EXTENDED_KEY_USAGE, KEY_ID, KEY_USAGE,
};
use crate::x509::key::PublicKey;
use crate::x509::name::UriName;
use crate::x509::number::Serial;

/// The fields, by position, that the successor of `model` has in place of those of `draft`, which
/// is the certificate that `template` alone would give.
pub(super) fn fields(
    template: &Template<'_>,
    model: &Certificate,
    draft: &[u8],
) -> [(usize, Vec<u8>); 3] {
    let extensions = extensions(template, model, draft);
    let extensions = Vec::from_iter(extensions.iter().map(Vec::as_slice));
    let version = version_of(if extensions.is_empty() {
        model.der()
    } else {
        draft
    });
    [
        (VERSION, version.to_vec()),
        (SUBJECT, subject(template.subject, model)),
        (EXTENSIONS, extensions_field(&extensions)),
    ]
}

/// The model's subject. Each kind of attribute that `wanted` changes is taken out and added anew.
fn subject(wanted: &Subject, model: &Certificate) -> Vec<u8> {
    let [ours, theirs] = [wanted, &Subject::of(model.subject())].map(|each| each.to_der(None));
    let of_kind = |name: &[u8], kind: &[u8]| {
        let all = Element::of(name).children().flat_map(Element::children);
        let found = all.filter(|attribute| id_of(*attribute) == kind);
        Vec::from_iter(found.map(|attribute| attribute.whole.to_vec()))
    };
    let changes = |attribute: &Element<'_>| {
        of_kind(&ours, id_of(*attribute)) != of_kind(&theirs, id_of(*attribute))
    };

    let mut sets = Vec::new();
    for (name, is_change) in [(model.subject().der(), false), (&ours[..], true)] {
        for set in Element::of(name).children() {
            let taken = set.children().filter(|each| changes(each) == is_change);
            let taken = Vec::from_iter(taken.map(|attribute| attribute.whole));
            if !taken.is_empty() {
                sets.extend(der::encode(SET, &taken));
            }
        }
    }
    der::sequence(&[&sets])
}

fn extensions(template: &Template<'_>, model: &Certificate, draft: &[u8]) -> Vec<Vec<u8>> {
    let Purpose::Leaf { usages, .. } = template.purpose else {
        return Vec::new();
    };
    let drafted = |id: &[u8]| extensions_of(draft).find(|each| id_of(*each) == id);
    let from_draft = |id: &[u8]| Some(drafted(id)?.whole.to_vec());
    let items = |extension: Option<Element<'_>>| {
        let list = extension.unwrap_or_default().child(OCTET_STRING).first();
        Vec::from_iter(list.children().map(|item| item.whole.to_vec()))
    };
    // An identifier may also name the serial of the issuer's certificate, which a renewal changes.
    let names_issuer = |identifier: Element<'_>, ca: &Certificate| {
        let serial = identifier.child(OCTET_STRING).first().child(primitive(2));
        model.issuer() == ca.subject()
            && model
                .authority_key_id()
                .is_none_or(|id| ca.key_id() == Some(id))
            && (!serial.is_present()
                || Serial::from_twos_complement(serial.content) == *ca.serial())
    };
    let is_rsa = |key: &PublicKey| key.rsa_bits().is_some();

    let succeed = |old: Element<'_>| match id_of(old) {
        ALT_NAMES if !has_wanted_names(template, model) => {
            let mut names = items(drafted(ALT_NAMES));
            names.extend(
                items(Some(old))
                    .into_iter()
                    .filter(|name| !can_be_stated(name)),
            );
            (!names.is_empty()).then(|| with_value(old, &der::sequence(&[&names.concat()])))
        }
        EXTENDED_KEY_USAGE if !usages.iter().all(|usage| model.allows(*usage)) => {
            let (kept, mut added) = (items(Some(old)), items(drafted(EXTENDED_KEY_USAGE)));
            added.retain(|usage| !kept.contains(usage));
            Some(with_value(
                old,
                &der::sequence(&[&kept.concat(), &added.concat()]),
            ))
        }
        KEY_ID if template.public_key != model.public_key() => {
            // RFC 5280, section 4.2.1.2, as the tools that made the model do.
            let bits = Element::of(template.public_key.der())
                .child(BIT_STRING)
                .content;
            let id = digest(&SHA1_FOR_LEGACY_USE_ONLY, bits.get(1..).unwrap_or_default());
            Some(with_value(old, &der::encode(OCTET_STRING, &[id.as_ref()])))
        }
        AUTHORITY_KEY_ID if !template.issuer.is_some_and(|ca| names_issuer(old, ca)) => {
            from_draft(AUTHORITY_KEY_ID)
        }
        KEY_USAGE if is_rsa(template.public_key) != is_rsa(model.public_key()) => {
            from_draft(KEY_USAGE)
        }
        // A leaf that could sign others does not pass that on.
        id @ (BASIC_CONSTRAINTS | KEY_USAGE) if model.is_ca() => from_draft(id),
        _ => Some(old.whole.to_vec()),
    };
    let mut all = Vec::from_iter(extensions_of(model.der()).filter_map(succeed));
    if model.alt_names_der().is_none() {
        all.extend(from_draft(ALT_NAMES));
    }
    all
}

fn has_wanted_names(template: &Template<'_>, model: &Certificate) -> bool {
    let Purpose::Leaf { hosts, uris, .. } = template.purpose else {
        return true;
    };
    fn same<T: Eq + Hash>(ours: &[T], theirs: &[T]) -> bool {
        HashSet::<&T>::from_iter(ours) == theirs.iter().collect()
    }
    same(hosts, &model.hosts()) && same(uris, &model.uri_names())
}

/// Whether a spec could have this name, and so decides whether it stays.
fn can_be_stated(name: &[u8]) -> bool {
    AltNames::read(Element::of(&der::sequence(&[name]))).is_some_and(|names| {
        let mut uris = names.uris.iter();
        !names.hosts().is_empty() || uris.any(|(uri, _)| uri.parse::<UriName>().is_ok())
    })
}

/// The extension with another value, and as critical as it was.
fn with_value(extension: Element<'_>, value: &[u8]) -> Vec<u8> {
    let value = der::encode(OCTET_STRING, &[value]);
    der::sequence(&[
        extension.first().whole,
        extension.child(BOOLEAN).whole,
        &value,
    ])
}
