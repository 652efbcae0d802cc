use etcd_pki::{Layout, LeafId, LeafKind, Pki, Spec};
use serde_json::{Value, json};

use crate::{NOW, host, hosts};

const HEAD: &str = "version: 1\nlayout: etcd\nname: demo\n";
const ONE: &str = "members:\n  - name: a\n";

const EVERYTHING: &str = r#"
version: 1
layout: etcd
name: "007"
members:
  - {name: no, hosts: [192.0.2.1, "*.example"], key: ed25519, validity: 9d, clientUrl: "https://[::1]:1", peerUrl: "http://a:2"}
clients:
  - {name: 1e3, commonName: "system:a, b #c", organizations: [x, "y: z"], keyset: extra}
leaves:
  - {name: metrics, role: server, hosts: [m.example], key: csr}
keysets:
  - {name: extra, key: ecdsa-p384, validity: 100d, alsoTrust: ["a b.crt"]}
overrides:
  no/peer: {hosts: [192.0.2.9], validity: 1h}
namespace: "123"
labels: {app: "true"}
key: ecdsa-p256
validity: 30d
loopback: false
store: ../s
out: o
"#;

#[test]
fn an_invalid_spec_gives_its_line_and_cause() {
    for (rest, line, cause) in [
        (
            "members:\n  - name: a\n    hosts: [https://a:2379]\n",
            6,
            "`https://a:2379` is not a valid host: it is a URL; give the name or address alone, without scheme or port",
        ),
        (
            "members:\n  - name: a\n    hosts:\n      - b\n      - a:2379\n",
            8,
            "`a:2379` is not a valid host: it has a port; certificates name hosts only, so drop the port",
        ),
        (
            "members:\n  - name: ''\n",
            5,
            "`` is not a valid name: it is empty",
        ),
        (
            "members:\n  - name:\n",
            5,
            "`name` is missing or empty; add it",
        ),
        (
            "members:\n  - name: a\n  - name: A\n",
            6,
            "there is already a member named `A`, ignoring case; give each its own name",
        ),
        (
            "members:\n  - name: a-b\n  - name: a_b\n",
            6,
            "this would make a second `secrets/demo-a-b-server.yaml`, ignoring case; rename one of the two",
        ),
        (
            "members:\n  - name: ../x\n",
            5,
            "`../x` is not a valid name: names become paths and Secret names, so use only letters, digits, `-`, `_` and `.`",
        ),
        (
            "members:\n  - name: a\n    host: [b]\n",
            6,
            "unknown field `host`; the nearest valid one is `hosts`",
        ),
        (
            "Members: []\n",
            4,
            "unknown field `Members`; the nearest valid one is `members`",
        ),
        ("name: again\n", 4, "`name` is given twice; keep one"),
        ("members: [a]\n", 4, "expected fields, as in `name: value`"),
        (
            "validity: 365\n",
            4,
            "`365` is not a valid duration: write a whole number and a unit, such as 365d, 12h, 1y or 90 days",
        ),
        ("validity: 0d\n", 4, "expected a validity above zero"),
        (
            "key: rsa\n",
            4,
            "`rsa` is not a valid key type: use one of ecdsa-p256, ecdsa-p384, ed25519, rsa-2048, rsa-3072, rsa-4096",
        ),
        ("loopback: maybe\n", 4, "expected true or false"),
        (
            &format!("{ONE}overrides:\n  a/pere: {{key: csr}}\n"),
            7,
            "there is no leaf `a/pere`; the nearest is `a/peer`",
        ),
        (
            &format!("{ONE}keysets:\n  - name: etcd-peer-ca\n"),
            7,
            "there is no leaf signed by the keyset `etcd-peer-ca`; the nearest is `etcd-peers-ca`",
        ),
        (
            &format!("{ONE}clients:\n  - {{name: c, keyset: etcd-client-ca}}\n"),
            7,
            "there is no keyset `etcd-client-ca`; the nearest is `etcd-clients-ca`",
        ),
        (
            &format!("{ONE}leaves:\n  - {{name: s, role: server}}\n"),
            7,
            "leaves/s: a server leaf needs a host, since Go ignores the common name; add one",
        ),
        (
            &format!("{ONE}leaves:\n  - {{name: p, role: proxy-client, commonName: p}}\n"),
            7,
            "leaves/p has a common name, with which etcd's gRPC proxy will not start; use `organizations`",
        ),
        (
            "members:\n  - {name: a, clientUrl: 'x:1'}\n  - {name: b, clientUrl: 'x:1'}\n",
            6,
            "https://x:1 is given twice; a probe must reach one port of one member, so give each its own URL",
        ),
    ] {
        let error = Spec::parse(format!("{HEAD}{rest}")).unwrap_err();
        assert_eq!(
            (error.line(), error.to_string()),
            (Some(line), format!("line {line}: {cause}"))
        );
    }
}

#[test]
fn a_newer_version_speaks_before_its_fields() {
    assert_eq!(
        Spec::parse("novel: true\nversion: 2\n")
            .unwrap_err()
            .to_string(),
        "line 2: this release reads `version: 1`, not `2`; upgrade etcd-pki if the spec is newer"
    );
}

#[test]
fn kops_takes_rsa_only_and_says_why() {
    let reason = "the kops layout cannot use ecdsa-p256: etcd-manager loads only RSA keys; use rsa-2048, rsa-3072 or rsa-4096";
    let head = HEAD.replace("etcd", "kops");
    for (rest, line) in [
        ("key: ecdsa-p256\n", 6),
        ("    key: ecdsa-p256\n", 5),
        ("keysets: [{name: etcd-clients-ca, key: ecdsa-p256}]\n", 6),
    ] {
        assert_eq!(
            Spec::parse(format!("{head}{ONE}{rest}"))
                .unwrap_err()
                .to_string(),
            format!("line {line}: {reason}")
        );
    }

    let spec = Spec::new(Layout::Kops, "a".parse().unwrap()).member("a".parse().unwrap(), []);
    assert_eq!(
        Pki::issue(&spec.key(Default::default()), [], NOW)
            .unwrap_err()
            .to_string(),
        reason
    );
}

#[test]
fn the_template_loses_nothing() {
    let written = Spec::parse(EVERYTHING).unwrap().to_yaml();
    assert_eq!(Spec::parse(&written).unwrap().to_yaml(), written);
    let tree = |yaml: &str| serde_saphyr::from_str::<Value>(yaml).unwrap();
    assert_eq!(tree(&written), tree(&everything_quoted()));
}

#[test]
fn a_spec_reads_the_same_however_it_was_saved() {
    let clean = Spec::parse(EVERYTHING).unwrap().to_yaml();
    let utf16 = [0xfe, 0xff]
        .into_iter()
        .chain(EVERYTHING.encode_utf16().flat_map(u16::to_be_bytes));
    for bytes in [
        format!("\u{feff}{}", EVERYTHING.replace('\n', "  \r\n")).into_bytes(),
        format!("---{EVERYTHING}...\n").into_bytes(),
        EVERYTHING
            .replace("\"007\"", "007")
            .replace("\"123\"", "123")
            .replace("version: 1", "version: '1'")
            .into_bytes(),
        EVERYTHING
            .replace("layout: etcd", "layout: ETCD")
            .replace("ecdsa-p256", "ECDSA_P256")
            .replace("false", "No")
            .into_bytes(),
        EVERYTHING
            .replace("[m.example]", "' M.Example '")
            .replace("30d", "720h")
            .into_bytes(),
        utf16.collect(),
    ] {
        assert_eq!(Spec::parse(bytes).unwrap().to_yaml(), clean);
    }
    assert_eq!(
        Spec::parse(b"name: caf\xe9").unwrap_err().to_string(),
        "this is not text in UTF-8 or UTF-16; save it as UTF-8"
    );
}

#[test]
fn accidents_of_copying_are_named() {
    for (text, expected) in [
        (
            format!("```yaml\n{HEAD}```\n"),
            "line 1: invalid YAML: a Markdown fence was copied with the text; delete it",
        ),
        (
            HEAD.replacen(": ", ":\u{a0}", 1),
            "line 1: invalid YAML: a no-break space stands where a space belongs; type it again",
        ),
        (
            format!("{HEAD}<<<<<<< ours\nout: a\n=======\nout: b\n>>>>>>> theirs\n"),
            "line 4: invalid YAML: a merge conflict is unresolved; resolve it",
        ),
    ] {
        assert_eq!(Spec::parse(text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn anchors_and_merge_keys_work() {
    let spec = format!(
        "{HEAD}loopback: false\nmembers:\n  - &first {{name: a, hosts: [x]}}\n  - {{<<: *first, name: b}}\n"
    );
    let pki = Pki::issue(&Spec::parse(spec).unwrap(), [], NOW).unwrap();
    assert_eq!(hosts(pki.identity("b/peer").unwrap().certificate()), "x");
}

#[test]
fn limits_are_named() {
    let deep = format!("{HEAD}labels: {}{}", "[".repeat(70), "]".repeat(70));
    assert_eq!(
        Spec::parse(deep).unwrap_err().to_string(),
        "line 4: nested deeper than the limit of 64 levels"
    );

    let levels = (1..30).map(|n| format!("&a{n} [*a{m}, *a{m}, *a{m}], ", m = n - 1));
    let bomb = format!("labels: [&a0 x, {}]", levels.collect::<String>());
    assert_eq!(
        Spec::parse(bomb).unwrap_err().to_string(),
        "line 1: over the limit of 4000000 values, or of 64 MiB repeated by aliases; split the file"
    );
}

#[test]
fn a_damaged_spec_is_refused_or_survives_its_template() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..2000 {
        let mut bytes = EVERYTHING.as_bytes().to_vec();
        let at = random.usize(..bytes.len());
        match random.u8(..3) {
            0 => drop(bytes.remove(at)),
            1 => bytes[at] = random.u8(..),
            _ => bytes.insert(at, *random.choice(b"\"'*&!:-[]{}#\n\t\\ 0").unwrap()),
        }
        if let Ok(spec) = Spec::parse(&bytes) {
            assert_eq!(Spec::parse(spec.to_yaml()).unwrap(), spec);
            assert_eq!(via_json(json!(spec)).unwrap(), spec);
            accepted += 1;
        }
    }
    assert!((1..2000).contains(&accepted));
}

/// Every layout's own fields, none with its default.
const SECTIONS: [&str; 4] = [
    "{version: 1, layout: kops, name: k.example, kops: {clusters: [main, cilium], apiServerNodes: true},
      members: [{name: a, etcdNames: {cilium: b}, clientUrl: {cilium: 'https://x:1', main: 'https://x:2'}, peerUrl: {main: 'https://x:3'}}]}",
    "{version: 1, layout: karmada, name: k, karmada: {clusterDomain: corp, peers: true}}",
    "{version: 1, layout: caas, name: k, caas: {proxy: true}, members: [{name: a, hosts: [x]}],
      clients: [{name: c, organizations: []}], overrides: {a/server: {}}}",
    "{version: 1, layout: kubeadm, name: k, kubeadm: {caKeyOnNodes: true}, members: [{name: a}]}",
];

fn everything_quoted() -> String {
    EVERYTHING
        .replace("name: no", "name: 'no'")
        .replace("1e3", "'1e3'")
}

fn via_json(value: Value) -> Result<Spec, String> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

#[test]
fn the_serde_form_is_that_of_the_file() {
    for yaml in SECTIONS.into_iter().chain([&*everything_quoted()]) {
        let spec = Spec::parse(yaml).unwrap();
        let tree: Value = serde_saphyr::from_str(yaml).unwrap();
        assert_eq!(serde_json::to_value(&spec).unwrap(), tree);
        assert_eq!(via_json(tree).unwrap(), spec);
        assert_eq!(serde_saphyr::from_str::<Spec>(yaml).unwrap(), spec);
        assert_eq!(Spec::parse(spec.to_yaml()).unwrap(), spec);
        assert_eq!(
            Spec::parse(serde_saphyr::to_string(&spec).unwrap()).unwrap(),
            spec
        );
    }
}

#[test]
fn a_spec_sits_in_a_custom_resource() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    #[serde(tag = "kind")]
    enum Resource {
        Etcd { layout: Layout, pki: Option<Spec> },
    }

    for &layout in Layout::ALL {
        let spec = Spec::new(layout, "demo".parse().unwrap())
            .member("a".parse().unwrap(), [host("192.0.2.1")]);
        let resource = Resource::Etcd {
            layout,
            pki: Some(spec),
        };
        let json = serde_json::to_string(&resource).unwrap();
        assert!(json.starts_with(&format!(
            r#"{{"kind":"Etcd","layout":"{layout}","pki":{{"version":1,"#
        )));
        assert_eq!(serde_json::from_str::<Resource>(&json).unwrap(), resource);
    }
}

#[test]
fn deserializing_makes_the_same_checks_and_gives_a_path() {
    let not_text = "expected text; put the value in quotes";
    for (field, value, expected) in [
        (
            "members",
            json!([{"name": "a", "host": ["b"]}]),
            "members[0].host: unknown field `host`; the nearest valid one is `hosts`",
        ),
        (
            "members",
            json!([{"name": "a"}, {"name": "A"}]),
            "members[1]: there is already a member named `A`, ignoring case; give each its own name",
        ),
        (
            "members",
            json!([{"hosts": ["b"]}]),
            "members[0]: `name` is missing or empty; add it",
        ),
        (
            "members",
            json!(null),
            "the etcd layout needs at least one member; add `members: [{name: a, hosts: [192.0.2.1]}]`",
        ),
        (
            "overrides",
            json!({"a/pere": {}}),
            "overrides.a/pere: there is no leaf `a/pere`; the nearest is `a/peer`",
        ),
        (
            "validity",
            json!("0d"),
            "validity: expected a validity above zero",
        ),
        (
            "kops",
            json!({}),
            "kops: unknown field `kops`; remove it, or check that it is in the right place",
        ),
        (
            "version",
            json!(2),
            "version: this release reads `version: 1`, not `2`; upgrade etcd-pki if the spec is newer",
        ),
        ("name", json!(null), "`name` is missing or empty; add it"),
        // What kubectl makes of an unquoted `y`, `no` or `1.10`.
        (
            "members",
            json!([{"name": true}]),
            &format!("members[0].name: {not_text}"),
        ),
        (
            "members",
            json!([{"name": "a", "hosts": false}]),
            &format!("members[0].hosts: {not_text}"),
        ),
        (
            "labels",
            json!({"release": 1.10}),
            &format!("labels.release: {not_text}"),
        ),
    ] {
        let mut tree =
            json!({"version": 1, "layout": "etcd", "name": "demo", "members": [{"name": "a"}]});
        tree[field] = value;
        assert_eq!(via_json(tree).unwrap_err(), expected);
    }

    let error = |json: &str| serde_json::from_str::<Spec>(json).unwrap_err().to_string();
    assert_eq!(
        error(r#"{"name":"a","name":"b"}"#),
        "`name` is given twice; keep one at line 1 column 18"
    );
    assert!(error(&"[".repeat(100)).starts_with("the document is over the limit of 64 levels"));
}

#[test]
fn equality_ignores_how_a_spec_was_written_and_nothing_else() {
    let spec = Spec::parse(EVERYTHING).unwrap();
    assert_eq!(
        Spec::parse(format!("\n\n{}", EVERYTHING.replace("30d", "720h"))).unwrap(),
        spec
    );
    for (from, to) in [
        ("\"007\"", "x"),
        ("9d", "8d"),
        ("a:2", "a:3"),
        ("[x, ", "["),
        ("key: csr", "key: ed25519"),
        ("a b.crt", "b.crt"),
        ("1h", "2h"),
        ("app:", "other:"),
        ("loopback: false", ""),
        ("out: o", ""),
    ] {
        assert_ne!(
            Spec::parse(EVERYTHING.replace(from, to)).unwrap(),
            spec,
            "{from}"
        );
    }
    let [with, without] = [SECTIONS[1], &SECTIONS[1].replace("true", "false")].map(Spec::parse);
    assert_ne!(with.unwrap(), without.unwrap());
}

#[test]
fn getters_give_what_is_stated_or_else_the_default() {
    let stated = Spec::parse(EVERYTHING.replace("key: ecdsa-p256", "key: ed25519")).unwrap();
    let bare = Spec::new(Layout::Karmada, "k".parse().unwrap());
    let summary = |spec: &Spec| {
        let (layout, name, key) = (spec.layout(), spec.cluster_name(), spec.key_algorithm());
        let (validity, namespace) = (spec.leaf_validity(), spec.secret_namespace());
        format!("{layout} {name} {key} {validity} {namespace}")
    };
    assert_eq!(summary(&stated), "etcd 007 ed25519 30d 123");
    assert_eq!(summary(&bare), "karmada k rsa-3072 365d karmada-system");

    let members = Vec::from_iter(stated.members().map(|(name, hosts)| (name.as_str(), hosts)));
    assert_eq!(
        members,
        [("no", &[host("192.0.2.1"), host("*.example")][..])]
    );
    assert_eq!(stated.fields().clients[0].name.as_str(), "1e3");
    assert_eq!(stated.fields().labels["app"], "true");
}

#[test]
fn leaf_ids_are_taken_apart_and_sort_as_text() {
    let id = |text: &str| text.parse::<LeafId>();
    let ids = ["a-b/peer", "a/peer", "clients/x", "leaves/y", "z/peer"].map(|t| id(t).unwrap());
    assert!(ids.is_sorted());
    assert_eq!(
        ids[1].kind(),
        LeafKind::Member {
            member: "a",
            purpose: "peer"
        }
    );
    assert_eq!(ids[2].kind(), LeafKind::Client { name: "x" });
    assert_eq!(ids[3].kind(), LeafKind::Other { name: "y" });
    assert_eq!(json!(ids[2]), "clients/x");
    assert_eq!(
        serde_json::from_value::<LeafId>(json!("clients/x")).unwrap(),
        ids[2]
    );
    for bad in ["a", "a/", "/a", "a/b/c", "../a"] {
        assert_eq!(
            id(bad).unwrap_err().to_string(),
            format!(
                "`{bad}` is not a valid leaf id: write it as MEMBER/PURPOSE, clients/NAME or leaves/NAME"
            )
        );
    }
}

#[test]
fn any_text_survives_the_template() {
    for odd in [
        "\u{7f}", "\u{85}", "\u{2028}", "\u{feff}", "\u{ffff}", "\n# ", "\"\\", "😀",
    ] {
        let tree =
            json!({"version": 1, "layout": "karmada", "name": "k", "out": format!("a{odd}b")});
        let spec = via_json(tree).unwrap();
        assert_eq!(Spec::parse(spec.to_yaml()), Ok(spec), "{odd:?}");
    }
}
