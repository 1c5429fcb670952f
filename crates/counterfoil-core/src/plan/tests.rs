use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::json::Json;

fn candidate(name: &str, cost: Option<u64>, latency_ms: Option<u64>, quality: Option<u8>) -> Candidate {
    Candidate {
        name: name.into(),
        version: ContentId(Digest([1; 32])),
        manifest: Manifest { latency_ms, quality, ..Manifest::default() },
        cost: cost.and_then(|cost| format!("{cost} USD").parse().ok()),
        condition: Condition::Ready,
    }
}

fn inputs(task: Value, candidates: Vec<Candidate>) -> Inputs {
    let mut whole = json!({"id": "t1", "intent": "look it up"});
    whole.as_object_mut().unwrap().extend(task.as_object().unwrap().clone());
    let admission = Admission {
        agent: "me".into(),
        token: None,
        tool: Some("search".into()),
        rules: Digest([2; 32]),
        reason: "rule 1".into(),
        needs_approval: false,
        ceiling: ContentId(Digest([3; 32])),
    };
    let tasks = vec![Task { agent: "me".into(), ..Task::parse(&whole.into()).unwrap() }.bound()];
    Inputs {
        admission,
        tasks,
        class: Class::Public,
        is_class_waived: false,
        candidates,
        max_retries: None,
        max_tokens: None,
    }
}

fn example() -> Planning {
    let candidates = vec![
        candidate("b", Some(5), None, Some(90)),
        candidate("a", Some(1), Some(200), Some(50)),
        candidate("c", None, None, None),
    ];
    Planning::new(inputs(json!({"min_quality": 50, "trace": "tr", "project": "p"}), candidates))
}

fn verify(id: ContentId, blobs: &[Blob]) -> Result<(), String> {
    Plan::verify(id, &|id| blobs.iter().find(|blob| blob.id == id).map(|blob| Blob::new(blob.bytes.clone()))).map(drop)
}

/// The document with each value changed in turn.
pub fn mutations(document: &Value) -> Vec<Value> {
    let within = |key: String, inner| {
        mutations(inner).into_iter().map(move |changed| {
            let mut whole = document.clone();
            *whole.pointer_mut(&key).unwrap() = changed;
            whole
        })
    };
    match document {
        Value::Object(members) => members.iter().flat_map(|(key, inner)| within(format!("/{key}"), inner)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(place, inner)| within(format!("/{place}"), inner)).collect()
        }
        Value::String(text) => {
            vec![format!("{}{}", text.get(..text.len() - 1).unwrap(), if text.ends_with('0') { 1 } else { 0 }).into()]
        }
        Value::Bool(flag) => vec![(!flag).into()],
        other => vec![(other.as_u64().unwrap_or(0) + 1).into()],
    }
}

#[test]
fn the_formats_are_frozen() {
    let stored = example().plan().unwrap();
    assert_eq!(
        stored.blobs.iter().map(|blob| format!("{}\n", str::from_utf8(&blob.bytes).unwrap())).collect::<String>(),
        include_str!("frozen.jsonl")
    );
    assert_eq!(stored.id.to_string(), "sha256:176a841212d0f15b9cc5aab752ecf350360bbed75bda8968ce14433dd6ca32f5");
}

#[test]
fn any_change_to_a_plan_or_its_evidence_fails() {
    let Stored { id, blobs, .. } = example().plan().unwrap();
    assert_eq!(verify(id, &blobs), Ok(()));
    for place in 0..2 {
        let mut damaged = blobs.to_vec();
        for changed in mutations(&serde_json::from_slice(&blobs[place].bytes).unwrap()) {
            damaged[place].bytes = changed.to_string().into();
            assert!(verify(id, &damaged).is_err(), "{changed}");
        }
        damaged.remove(place);
        assert!(verify(id, &damaged).unwrap_err().contains("gone"));
    }
}

#[test]
fn a_plan_that_the_planner_would_not_make_fails_though_every_hash_matches() {
    let mut rigged = example();
    rigged.choice.ranked.reverse();
    let Stored { id, blobs, .. } = rigged.plan().unwrap();
    assert_eq!(verify(id, &blobs), Err("its plan does not follow from its evidence".into()));
}

#[test]
fn a_callers_choice_claims_no_evidence_and_must_be_one_that_can_serve() {
    let chosen = example().plan_for("b").unwrap();
    assert_eq!((chosen.plan.chosen_by, chosen.blobs.len(), chosen.plan.retry_limit), (Chooser::Caller, 1, 0));
    assert!(example().plan_for("c").is_none());
    let claim = Json::of(&chosen.plan)
        .text()
        .replace(r#""caller""#, &format!(r#"{{"caller":{{"evidence":"{}"}}}}"#, chosen.id));
    assert!(content::decode::<Plan>(claim.as_bytes()).is_err());
}

#[test]
fn unknown_proves_nothing() {
    for (demand, exclusion) in [
        (json!({"data_class": "internal"}), Exclusion::DataClass),
        (json!({"local_only": true}), Exclusion::Remote),
        (json!({"regions": ["eu"]}), Exclusion::Region),
        (json!({"models": ["m"]}), Exclusion::Model),
        (json!({"max_cost": {"amount": 9, "currency": "USD"}}), Exclusion::Cost),
        (json!({"max_latency_ms": 9}), Exclusion::Latency),
        (json!({"min_quality": 0}), Exclusion::Quality),
    ] {
        let manifest = json!({"is_local": true, "may_see": "internal", "source": "public", "region": "EU", "model": "m", "latency_ms": 9, "quality": 0});
        let known = Candidate {
            manifest: serde_json::from_value(manifest).unwrap(),
            ..candidate("known", Some(9), None, None)
        };
        let choice = inputs(demand, vec![candidate("unknown", None, None, None), known]).choose();
        assert_eq!((choice.ranked, choice.excluded), (vec!["known".into()], [("unknown".into(), exclusion)].into()));
    }
}

#[test]
fn the_same_id_with_another_intent_is_another_plan() {
    let id = |intent| {
        Planning::new(inputs(json!({"intent": intent}), vec![candidate("a", None, None, None)])).plan().unwrap().id
    };
    assert!(id("read") == id("read") && id("read") != id("write"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn ranking_is_by_cost_latency_quality_and_name_in_any_order(
        order in Just(vec![
            candidate("z", Some(0), None, None),
            candidate("y", Some(1), Some(5), None),
            candidate("x", Some(1), Some(9), Some(80)),
            candidate("w", Some(1), Some(9), Some(0)),
            candidate("u", Some(1), Some(9), None),
            candidate("v", Some(1), Some(9), None),
            candidate("t", Some(1), None, Some(100)),
            candidate("s", None, Some(1), Some(100)),
        ]).prop_shuffle()
    ) {
        prop_assert_eq!(inputs(json!({}), order).choose().ranked.concat(), "zyxwuvts");
    }
}
