//! A spec that is built in code, and the schema.

use std::collections::BTreeSet;

use etcd_pki::spec::{
    Contents, EtcdCluster, FileOutput, KeysetOptions, KopsSettings, LeafPart, Member, OutputPath,
    Parent, PerCluster, Section, Source,
};
use etcd_pki::{Layout, Spec};
use serde_json::{Value, json};

#[test]
fn a_spec_that_is_built_in_code_equals_the_one_that_is_parsed_and_is_checked_alike() {
    let mut member = Member::new("a".parse().unwrap(), Vec::new());
    member.peer_url =
        PerCluster::default().with(EtcdCluster::Events, "192.0.2.1:2381".parse().unwrap());
    let mut keyset = KeysetOptions::named("etcd-clients-ca".parse().unwrap());
    keyset.parent = Some(Parent::Csr);
    let key = Contents::from(Source::Leaf(LeafPart::Key, "kube-apiserver".into()));
    let mut settings = KopsSettings::default();
    settings.api_server_nodes = true;
    let spec =
        Spec::new(Layout::Etcd, "k.example".parse().unwrap()).section(Section::Kops(settings));
    let spec = spec.edit(|fields| {
        fields.members.push(member);
        fields.keysets.push(keyset);
        fields
            .outputs
            .files
            .push(FileOutput::new(OutputPath::new("api.key").unwrap(), key));
    });
    let parsed = Spec::parse(
        "{version: 1, layout: kops, name: k.example, kops: {apiServerNodes: true}, members: [{name: a, peerUrl: {events: '192.0.2.1:2381'}}],
          keysets: [{name: etcd-clients-ca, parent: csr}], outputs: {files: [{path: api.key, key: kube-apiserver}]}}",
    );
    assert_eq!(spec, parsed);

    let error = spec
        .unwrap()
        .edit(|fields| fields.members[0].validity = "0d".parse().ok())
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "members[0].validity: expected a validity above zero"
    );
}

/// Visits each field of the schema, with the smallest spec that gives it a value of the wrong shape.
fn places(schema: &Value, wrap: &dyn Fn(Value) -> Value, visit: &mut dyn FnMut(&Value, Value)) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        visit(field, wrap(json!({name: [[]]})));
        places(field, &|inner| wrap(json!({name: inner})), visit);
    }
    if let Some(item) = schema.get("items") {
        places(item, &|inner| wrap(json!([inner])), visit);
    } else if let Some(entry) = schema
        .get("additionalProperties")
        .filter(|entry| entry.is_object())
    {
        places(entry, &|inner| wrap(json!({"k": inner})), visit);
    }
}

#[test]
fn the_schema_has_the_fields_that_the_parser_and_the_manual_have() {
    let manual = include_str!("../../docs/spec.md");
    let (schema, mut names) = (Spec::editor_schema(), BTreeSet::new());
    places(&schema, &|inner| inner, &mut |field, mut spec| {
        assert!(field["description"].is_string(), "{spec}");
        let section = Layout::ALL
            .iter()
            .map(Layout::to_string)
            .find(|layout| spec.get(layout).is_some());
        let layout = section.unwrap_or(
            if spec.to_string().contains("members") {
                "kops"
            } else {
                "etcd"
            }
            .into(),
        );
        for (key, value) in [
            ("version", json!(1)),
            ("layout", json!(layout)),
            ("name", json!("demo")),
        ] {
            spec.as_object_mut().unwrap().entry(key).or_insert(value);
        }
        let error = Spec::parse(spec.to_string()).unwrap_err().to_string();
        assert!(!error.contains("unknown field"), "{spec}: {error}");
        names.extend(spec.to_string().split('"').map(str::to_owned));
    });

    let fields = manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    for field in fields
        .flat_map(|cell| cell.split('`').step_by(2))
        .flat_map(|name| name.split('.'))
    {
        assert!(names.contains(field), "{field}");
    }
}
