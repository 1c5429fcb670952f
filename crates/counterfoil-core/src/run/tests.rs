use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::content::{self, ContentId};
use crate::digest::Digest;
use crate::json::Json;
use crate::keys::test_key;
use crate::plan::tests::mutations;
use crate::rules::Globs;

fn allowance(value: Value) -> Allowance {
    serde_json::from_value(value).unwrap()
}

fn view(tools: &[(&str, u8)], server: u8) -> View {
    let (mut view, id) = (View::default(), |byte| ContentId(Digest([byte; 32])));
    view.catalog.tools.extend(tools.iter().map(|(name, byte)| (name.to_string(), id(*byte))));
    view.lock.servers.insert("a".into(), id(server));
    view
}

fn example() -> (View, Ceiling, Binding) {
    let view = view(&[("a__read", 1), ("a__write", 2)], 3);
    let seen = view.blobs().map(|blob| blob.id);
    let limits = json!({"tools": "a__*", "may_write": false, "checks": ["sandbox"], "max_calls": 9, "time": "90m"});
    let ceiling = Ceiling { catalog: seen[0], allowance: allowance(limits) };
    let binding = Binding::new(7, seen, &ceiling).unwrap();
    (view, ceiling, binding)
}

#[test]
fn the_formats_are_frozen() {
    let (view, ceiling, binding) = example();
    let documents = [
        Json::of(&view.catalog),
        Json::of(&view.lock),
        Json::of(&ceiling),
        Json::of(&binding),
        Json::of(&jws::sign(&binding, &test_key(1))),
    ];
    assert_eq!(documents.map(|document| format!("{document}\n")).concat(), include_str!("frozen.jsonl"));
}

#[test]
fn any_change_to_a_binding_or_its_ceiling_fails() {
    let ((_, ceiling, binding), key) = (example(), test_key(1));
    let signed = jws::sign(&binding, &key);
    let parts: Vec<_> = signed.split('.').collect();
    for changed in mutations(&json!(binding)) {
        let content = base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, changed.to_string());
        assert!(jws::verify::<Binding>(&[parts[0], &content, parts[2]].join("."), key.public().key()).is_err());
    }
    for changed in mutations(&json!(ceiling)) {
        assert!(
            !serde_json::from_value(changed.clone()).is_ok_and(|ceiling| binding.check(&ceiling).is_ok()),
            "{changed}"
        );
    }
    assert_eq!(binding.check(&Ceiling { catalog: binding.lock, ..ceiling }), Err(RunError::OtherCatalog));
}

#[test]
fn what_is_unknown_or_malformed_is_refused_by_name() {
    let binding = example().2;
    for (pointer, value, named) in [
        ("/schemas/ceiling", json!("counterfoil.ceiling/2"), "counterfoil.ceiling/2"),
        ("/schemas", json!({"extra": 1}), "`extra`"),
        ("/lock", json!(binding.lock.to_string().to_uppercase()), "lock: expected `sha256:`"),
        ("/catalog", json!(binding.catalog.0), "catalog: expected `sha256:`"),
    ] {
        let mut changed = json!(binding);
        *changed.pointer_mut(pointer).unwrap() = value;
        let error = content::decode::<Binding>(changed.to_string().as_bytes()).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
    let huge = allowance(json!({"tools": "x".repeat(20_000)}));
    assert_eq!(Ceiling { catalog: binding.catalog, allowance: huge }.id(), Err(RunError::TooLong));
}

#[test]
fn drift_names_every_mismatch() {
    let (then, _, binding) = example();
    assert_eq!(binding.drift(8, &then, || None), None);
    let drift = binding.drift(8, &view(&[("a__read", 9), ("a__drop", 1)], 4), || Some(then)).unwrap();
    assert_eq!(drift.mismatches.iter().map(|mismatch| mismatch.digest).collect::<Vec<_>>(), ["catalog", "lock"]);
    assert_eq!(
        drift.diff,
        ["+ tool a__drop, added", "~ tool a__read, changed", "- tool a__write, removed", "~ server a, changed"]
    );
}

#[test]
fn widening_names_its_dimension() {
    let limits = json!({
        "tools": ["a__*"], "may_write": false, "checks": ["sandbox"], "max_calls": 5, "max_parallel": 2, "call_time": "1m", "time": "1h", "max_tokens": 900,
    });
    let wider = json!({
        "tools": ["a*"], "prompts": ["a__p"], "may_write": true, "checks": ["approval"], "max_calls": 6, "max_parallel": 3, "call_time": "61s", "time": "2h", "max_tokens": 901,
    });
    let parent = allowance(limits.clone());
    assert_eq!(json!(parent.narrowed_to(Allowance::default()).unwrap()), limits);
    assert!(parent.narrowed_to(allowance(json!({"tools": ["a__read_*", "a__{x,y}"], "max_calls": 5}))).is_ok());
    for (dimension, value) in wider.as_object().unwrap() {
        let error = parent.narrowed_to(allowance(json!({dimension: value}))).unwrap_err();
        assert!(error.to_string().contains(&format!("`{dimension}`")), "{error}");
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 3000, ..crate::seeded() })]

    #[test]
    fn a_glob_includes_another_only_if_it_matches_all_that_that_does(
        patterns in [r"(a|b|\*|\?|\[ab\]|\{a,bb\}){1,3}"; 2],
        names in prop::collection::vec("[ab]{0,3}", 10),
    ) {
        if let [Ok(parent), Ok(child)] = patterns.map(|pattern| Globs::new(vec![pattern])) {
            prop_assert!(!parent.include(&child) || names.iter().all(|name| parent.matches(name) || !child.matches(name)));
        }
    }
}
