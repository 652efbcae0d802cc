//! One seeded case. Each has a theme, so that a fault is seldom masked by another.

use etcd_pki::Role;
use fastrand::Rng;

use super::damage;
use super::tweaks::{self, pick};
use crate::bundle::Bundle;
use crate::forge::der::{int, name, pem, tlv};
use crate::forge::{Draft, HOST, Key};

#[derive(Clone, Copy, PartialEq)]
enum Theme {
    Keys,
    Dates,
    Profile,
    Names,
    Constraints,
    Policies,
    Web,
    Der,
    KeyDer,
    Pem,
    Crl,
    Everything,
}
use Theme::*;

pub(crate) fn bundle(seed: u64) -> Bundle {
    let rng = &mut Rng::with_seed(seed);
    let themes = [
        Keys,
        Dates,
        Profile,
        Profile,
        Names,
        Constraints,
        Constraints,
        Policies,
        Web,
        Web,
        Der,
        Der,
        Der,
        KeyDer,
        Pem,
        Pem,
        Crl,
        Everything,
    ];
    let theme = pick(rng, &themes);
    let on = |rng: &mut Rng, own: Theme| theme == own || (theme == Everything && rng.u8(..5) == 0);

    // Leaf first, root last.
    let cas = if theme == Policies {
        rng.usize(2..5)
    } else {
        pick(rng, &[1, 1, 2, 2, 3])
    };
    let mut drafts = vec![Draft::leaf()];
    drafts.extend((0..cas).map(|_| Draft::ca(&format!("ca-{}", rng.u8(..6)))));
    let role = pick(
        rng,
        &[
            Role::Server,
            Role::Peer,
            Role::Peer,
            Role::Client,
            Role::ProxyClient,
        ],
    );
    if role == Role::ProxyClient && rng.u8(..8) > 0 {
        drafts[0].subject = name("2.5.4.10", 0x13, "proxy");
    }
    for (at, draft) in drafts.iter_mut().enumerate() {
        let mut apply = |rng: &mut Rng, theme, percent, tweak: fn(&mut Rng, Draft) -> Draft| {
            if on(rng, theme) && rng.u8(..100) < percent {
                *draft = tweak(rng, draft.clone());
            }
        };
        apply(rng, Keys, 70, tweaks::key);
        apply(rng, Dates, 40, tweaks::dates);
        apply(rng, Profile, 50, tweaks::profile);
        apply(rng, Names, if at == 0 { 100 } else { 10 }, tweaks::names);
        apply(
            rng,
            Constraints,
            if at == 0 { 80 } else { 15 },
            tweaks::names,
        );
        apply(
            rng,
            Constraints,
            if at == 0 { 10 } else { 60 },
            tweaks::constraints,
        );
        apply(rng, Policies, 90, tweaks::policies);
        apply(rng, Web, 10, tweaks::profile);
        apply(rng, Der, 20, tweaks::key);
        apply(rng, Der, 40, tweaks::rare_extension);
        apply(rng, Der, 8, tweaks::policies);
        apply(rng, Der, 8, tweaks::constraints);
        apply(rng, KeyDer, if at == 0 { 80 } else { 0 }, tweaks::key);
    }

    let issuer = |at: usize| &drafts[cas.min(at + 1)];
    let mut ders = Vec::from_iter((0..=cas).map(|at| drafts[at].der(issuer(at))));
    if on(rng, Der) {
        let at = rng.usize(..=cas);
        ders[at] = match rng.u8(..5) {
            0 => damage::der(rng, &ders[at]),
            // Damage before signing, so that only the parser can object.
            _ => issuer(at).seal(
                drafts[at].scheme,
                damage::der(rng, &drafts[at].body(issuer(at))),
            ),
        };
    }
    let mut sent = Vec::from_iter(ders.iter().map(|der| pem("CERTIFICATE", der)));
    let mut trusted = vec![sent.pop().unwrap()];
    if on(rng, Web) {
        (0..rng.u8(1..5)).for_each(|_| entangle(rng, &drafts, &mut sent, &mut trusted));
    }

    let mut key = drafts[0].key.private.clone();
    if on(rng, KeyDer) {
        key = if rng.u8(..12) == 0 {
            Key::p256().private
        } else {
            damage::der(rng, &key)
        };
        key.extend((rng.u8(..12) == 0).then_some(0));
    }
    let mut files =
        [trusted.concat(), sent.concat(), pem("PRIVATE KEY", &key)].map(String::into_bytes);
    if on(rng, Pem) {
        let at = rng.usize(..3);
        let extras = [
            Draft::ca("other").self_signed(),
            Draft::ca("more").self_signed(),
            Key::p256().pem(),
        ];
        let mut parts = vec![String::from_utf8(files[at].clone()).unwrap()];
        if rng.bool() {
            parts.insert(rng.usize(..2), pick(rng, &extras));
        }
        files[at] = if rng.u8(..20) == 0 {
            ders[0].clone()
        } else {
            damage::pem(rng, &parts.concat())
        };
    }

    let [ca, cert, key] = files;
    let crl = on(rng, Crl).then(|| crl(rng, &drafts));
    let host = if on(rng, Names) && rng.bool() {
        pick(rng, tweaks::HOSTS)
    } else {
        HOST
    };
    Bundle {
        ca,
        cert,
        key,
        crl,
        role,
        host,
    }
}

/// Adds, drops or moves certificates, so that there are several paths or none.
fn entangle(rng: &mut Rng, drafts: &[Draft], sent: &mut Vec<String>, trusted: &mut Vec<String>) {
    let at = rng.usize(1..drafts.len());
    let (ca, above) = (&drafts[at], drafts.get(at + 1).unwrap_or(&drafts[at]));
    let twin = || ca.clone().key(&Key::p256());
    let new = match rng.u8(..24) {
        0..2 => vec![twin().by(above)],
        2..4 => vec![tweaks::dates(rng, ca.clone()).by(above)],
        4..6 => vec![tweaks::profile(rng, ca.clone()).by(above)],
        6 => vec![tweaks::names(rng, ca.clone()).by(ca)],
        7 => vec![tweaks::constraints(rng, ca.clone()).by(above)],
        8..10 => vec![
            ca.by(&pick(rng, &drafts[1..])),
            pick(rng, &drafts[1..]).by(ca),
        ],
        10..13 => {
            let other = tweaks::profile(rng, Draft::ca("cross"));
            trusted.truncate(rng.usize(..2));
            trusted.push(other.self_signed());
            sent.push(ca.by(&other));
            return;
        }
        13 => {
            let subject = ca
                .subject
                .iter()
                .map(|byte| if *byte == 0x0c { 0x13 } else { *byte });
            trusted.clear();
            vec![ca.clone().subject(subject.collect()).self_signed()]
        }
        14 => {
            // Around Go's limit of a hundred candidates.
            let count = rng.usize(94..102);
            let decoy = Draft {
                key: Key::p256(),
                ..ca.clone()
            };
            let decoys = (0..count).map(|n| decoy.clone().serial(int(n as u64)).self_signed());
            trusted.splice(..0, decoys.take(if rng.u8(..3) == 0 { count } else { 2 }));
            return;
        }
        15..17 => vec![pick(rng, sent)],
        17 => vec![pick(rng, &[trusted.clone(), sent.clone()].concat())],
        18..20 if sent.len() > 1 => return drop(sent.remove(rng.usize(1..sent.len()))),
        20 => return rng.shuffle(sent),
        21 => return rng.shuffle(&mut sent[1..]),
        _ => {
            trusted.clear();
            vec![pick(rng, &[twin(), ca.clone()]).self_signed()]
        }
    };
    match rng.bool() || trusted.is_empty() {
        true => drop(trusted.splice(rng.usize(..=trusted.len()).., new)),
        false => sent.extend(new),
    }
}

fn crl(rng: &mut Rng, drafts: &[Draft]) -> Vec<u8> {
    let mut serials = vec![int(1), tlv(2, [0xfb]), int(7), pick(rng, drafts).serial];
    serials.retain(|_| rng.bool());
    let der = pick(rng, &drafts[1..]).crl(pick(rng, &[1, 2, 2, 2, 2, 2, 2, 2, 2, 3]), &serials);
    match rng.u8(..12) {
        0 => pem("X509 CRL", &der).into(),
        1 => damage::bytes(rng, der),
        2..9 => damage::der(rng, &der),
        _ => der,
    }
}
