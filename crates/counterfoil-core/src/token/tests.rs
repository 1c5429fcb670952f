use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::json::json;
use crate::keys::test_key;
use crate::rules::{Kind, Readings};

const BOUNDS: Bounds = Bounds { bytes: 8000, links: 4 };
const GATEWAY: u8 = 1;

struct AsWritten;

impl Paths for AsWritten {
    fn readings(&self, path: &str) -> Option<Readings> {
        Some(Readings { written: path.into(), resolved: vec![path.into()] })
    }
}

fn claims(changes: Value) -> Value {
    let audience = test_key(GATEWAY).public().name().to_owned();
    let mut claims = json!({"jti": "1", "sub": "ci", "aud": audience, "exp": 100, "grants": [{}], "delegate": true});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims
}

fn link(changes: Value) -> Link {
    serde_json::from_value(claims(changes)).unwrap()
}

fn held_by(seed: u8) -> Value {
    json!({"cnf": {"jwk": test_key(seed).public().key()}})
}

fn issue(changes: Value) -> String {
    jws::sign(&link(changes), &test_key(GATEWAY))
}

fn delegate(parent: &str, changes: Value, signer: u8) -> String {
    Token::delegate(parent, link(changes), &test_key(signer), BOUNDS).unwrap()
}

fn verify(text: &str) -> Result<Token, TokenError> {
    Token::verify(text, &[test_key(GATEWAY).public().clone()], BOUNDS)
}

#[test]
fn a_holder_delegates_with_its_own_key_and_a_bearer_with_the_gateways() {
    let bearer = delegate(&issue(held_by(2)), json!({"sub": "b"}), 2);
    let grandchild = verify(&delegate(&bearer, json!({"sub": "c", "exp": 999}), GATEWAY)).unwrap();
    assert_eq!(grandchild.links().map(|named| &*named.link.agent).collect::<Vec<_>>(), ["ci", "b", "c"]);
    assert_eq!(grandchild.ancestors().last().unwrap().id, verify(&bearer).unwrap().id());
    assert_eq!(
        grandchild.check_time(Timestamp::constant(100, 0)),
        Err(TokenError::Expired(Timestamp::constant(100, 0)))
    );

    let forged = Err(JwsError::BadSignature.into());
    assert_eq!(verify(&delegate(&issue(held_by(2)), json!({}), 3)).map(drop), forged);
    assert_eq!(verify(&delegate(&bearer, json!({}), 2)).map(drop), forged);
}

#[test]
fn no_part_of_a_child_is_a_usable_token() {
    let child =
        delegate(&delegate(&delegate(&issue(json!({})), held_by(2), GATEWAY), json!({}), 2), json!({}), GATEWAY);
    let links: Vec<_> = child.split(JOINT).collect();
    assert!(verify(&child).is_ok());
    for chosen in 1..15u8 {
        let part: Vec<_> = (0..4).filter(|place| chosen >> place & 1 == 1).map(|place| links[place]).collect();
        // The one that is left needs a key that the child's bearer does not have.
        assert!(verify(&part.join(JOINT)).map_or(true, |token| token.holder().is_some()), "{chosen:04b}");
    }
}

#[test]
fn anything_else_is_refused() {
    #[derive(serde::Serialize, Deserialize)]
    struct Raw(Value);
    impl Document for Raw {
        const TYPE: &'static str = Link::TYPE;
    }
    let raw = |changes, signer| jws::sign(&Raw(claims(changes)), &test_key(signer));
    let sealed = issue(json!({"delegate": false, "cnf": held_by(2)["cnf"]}));
    let parent = Digest::of(&[Envelope::open(&sealed).unwrap().content.as_bytes()]);
    for (text, cause) in [
        (raw(json!({}), 2), "signature"),
        (raw(json!({"aud": "counterfoil/other"}), GATEWAY), "another gateway"),
        (raw(json!({"ip": "10.0.0.1"}), GATEWAY), "`ip`"),
        (raw(json!({"grants": [{"args": {"a": {"before": 1}}}]}), GATEWAY), "`before`"),
        (raw(json!({"budget": {"tokens": 1}}), GATEWAY), "`tokens`"),
        (raw(json!({"sub": "a\nb"}), GATEWAY), "name"),
        (format!("{sealed}~{}", raw(json!({"parent": parent}), 2)), "may not be delegated"),
        (raw(json!({"grants": [{"args": {"a": {"regex": r"\w{100}"}}}]}), GATEWAY), "regex"),
        (raw(json!({"grants": [{"tools": vec!["a"; 1001]}]}), GATEWAY), "1,000 globs"),
        ("x".repeat(8001), "8000 bytes"),
        ("~~~~".into(), "4 links"),
        (String::new(), "not a JWS"),
    ] {
        let error = verify(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_proof_is_for_one_token_one_key_and_one_minute() {
    let (token, holder, at) = (issue(held_by(2)), test_key(2).public().key(), |second| Timestamp::constant(second, 0));
    let proof =
        |token, signer| Proof::sign(token, "POST", "http://a/mcp", None, "1".into(), at(100), &test_key(signer));
    let is_good = |proof: String, now| Proof::verify(&proof, &token, holder, at(now)).is_ok();
    assert_eq!([39, 40, 160, 161].map(|now| is_good(proof(&token, 2), now)), [false, true, true, false]);
    assert!(!is_good(proof(&token, 3), 100) && !is_good(proof("other", 2), 100));
}

fn restrictions() -> impl Strategy<Value = Value> {
    let constraint = prop_oneof![
        Just(json!({})),
        (0..4).prop_map(|max| json!({"n": {"max": max}})),
        "/a|/a/b|/".prop_map(|folder| json!({"path": {"under": folder}})),
        "[ab*/]{1,3}"
            .prop_filter("a glob", |glob| !glob.contains("**"))
            .prop_map(|glob| json!({"path": {"glob": glob}})),
    ];
    let grant = (r"a|b|a\*|\*|\*b", constraint).prop_map(|(tools, args)| json!({"tools": tools, "args": args}));
    (prop::collection::vec(grant, 1..3), prop::option::of(r"m|n|\*"), 50..150, prop::option::of(0..3))
        .prop_map(|(grants, models, exp, calls)| json!({"grants": grants, "models": models, "exp": exp, "budget": {"calls": calls}}))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_child_never_allows_what_its_parent_refuses(
        links in prop::collection::vec(restrictions(), 2..=4),
        calls in prop::collection::vec(("a|b|ab", 0..4, "/a|/a/b/c|/b", prop::option::of("m|n"), 0..150i64), 20),
    ) {
        let mut texts = vec![issue(links[0].clone())];
        links[1..].iter().for_each(|link| texts.push(delegate(texts.last().unwrap(), link.clone(), GATEWAY)));
        let tokens: Vec<_> = texts.iter().map(|text| verify(text).unwrap()).collect();
        for (tool, n, path, model, second) in calls {
            let (arguments, now) = (json(&json!({"n": n, "path": path}).to_string()), Timestamp::constant(second, 0));
            let allows = |token: &Token, model| {
                token.check_time(now).is_ok()
                    && token.check_model(model).is_ok()
                    && token.check_grants(&Subject::new(Kind::Tool, &tool), Some((&arguments, &AsWritten))).is_ok()
                    && token.charges(None, now).unwrap().iter().all(|charge| charge.against(None, now).is_ok())
            };
            let accounts = |token: &Token| token.charges(None, now).unwrap().iter().map(|it| it.account).collect::<Vec<_>>();
            for [parent, child] in tokens.array_windows() {
                let model = model.as_deref().or(child.fixed_model());
                prop_assert!(allows(parent, model) || !allows(child, model));
                prop_assert!(accounts(child).starts_with(&accounts(parent)));
            }
        }
    }
}
