use std::path::PathBuf;

use proptest::prelude::*;

use super::Decision::{Allow, Ask, Deny};
use super::Verdict::{No, Unclear, Yes};
use super::*;
use crate::json::json;

/// A file system with one link, from `/notes/out` to `/etc`.
struct OneLink;

impl Paths for OneLink {
    fn readings(&self, path: &str) -> Option<Readings> {
        let resolved = vec![PathBuf::from(path.replacen("/notes/out", "/etc", 1))];
        path.starts_with('/').then(|| Readings { written: path.into(), resolved })
    }
}

fn rules(default: Decision, each: &[&str]) -> Rules {
    let parse = |rule: &&str| toml::from_str(&rule.replace("; ", "\n")).unwrap();
    Rules::compile(default, each.iter().map(parse).collect(), &OneLink).unwrap()
}

fn tool(name: &str) -> Subject<'_> {
    Subject::new(Kind::Tool, name)
}

/// Finds the verdict from outside: by whether the constraint allows, and whether it denies.
fn verdict(name: &str, constraint: &str, arguments: &str) -> Verdict {
    let matches = |decision: Decision| {
        let rules = rules(Ask, &[&format!("args = {{ '{name}' = {{ {constraint} }} }}; decision = '{decision}'")]);
        rules.decide(&["me".into()], &tool("t"), &json(arguments), &OneLink).unwrap().decision == decision
    };
    match (matches(Allow), matches(Deny)) {
        (true, true) => Yes,
        (false, true) => Unclear,
        (false, false) => No,
        (true, false) => panic!("{constraint} allows {arguments} but would not deny it"),
    }
}

#[test]
fn each_check_fails_closed() {
    let cases: &[(&str, &[(&str, Verdict)])] = &[
        ("equals = 'main'", &[(r#""m\u0061in""#, Yes), (r#""Main""#, No), ("1", Unclear), ("null", Unclear)]),
        ("equals = 5", &[("5.0", Yes), ("6", No), (r#""5""#, Unclear)]),
        ("equals = 9007199254740992", &[("9007199254740992", Yes), ("9007199254740993", Unclear)]),
        ("equals = true", &[("true", Yes), ("false", No), ("1", Unclear)]),
        ("one_of = ['a', 'b']", &[(r#""b""#, Yes), (r#""c""#, No), (r#"["a","b"]"#, Yes), (r#"["a","c"]"#, Unclear)]),
        ("one_of = ['a']", &[("[]", No), (r#""[\"a\"]""#, Unclear), (r#"{"a":1}"#, Unclear)]),
        ("min = 1, max = 100", &[("1e2", Yes), ("101", No), ("0.5", No), ("100.00000000000000000001", Unclear)]),
        ("max_length = 2", &[(r#""日本""#, Yes), (r#""abc""#, No), ("12", Unclear), (r#""\ud800""#, Unclear)]),
        ("glob = '*.env'", &[(r#""/a/b.env""#, Yes), (r#""b.txt""#, No), (r#""/a/b.env/.""#, Unclear)]),
        ("glob = '/a/*'", &[(r#""/a/b""#, Yes), (r#""/a/b/c""#, Unclear), (r#""//a/b""#, Unclear), (r#""/b""#, No)]),
        ("glob = '/a/**'", &[(r#""/a/b/c""#, Yes), (r#""/a/../etc""#, Unclear)]),
        ("regex = 'ls|pwd'", &[(r#""ls""#, Yes), (r#""rm x; ls""#, Unclear), (r#""rm""#, No)]),
        (
            "glob = 'passwd'",
            &[(r#""/notes/out/passwd""#, Unclear), (r#""passwd/x/..""#, Unclear), (r#""a/passwd""#, No)],
        ),
        ("glob = '/etc/*'", &[(r#""/notes/out/passwd""#, Unclear)]),
        ("regex = '^ls|pwd$'", &[(r#""pwd""#, Yes), (r#""ls; rm x""#, Unclear)]),
        ("regex = '^git '", &[(r#""git log""#, Yes), (r#""x\ngit log""#, No)]),
        ("under = '/notes'", &[(r#""/notes/a""#, Yes), (r#""/notes2/a""#, No), (r#""a""#, Unclear)]),
        ("under = ['/x', '/notes']", &[(r#""/notes""#, Yes), (r#""/notes/out/passwd""#, Unclear)]),
        ("under = '/etc'", &[(r#""/notes/out/passwd""#, Yes)]),
        ("host = 'example.com'", &[(r#""https://EXAMPLE.com.:8/x?y@z""#, Yes), (r#""https://example.com.test""#, No)]),
        ("host = 'example.com'", &[(r#""https://example.com\\@b.test""#, Unclear), (r#""example.com/x""#, Unclear)]),
        ("host = '*.example.com'", &[(r#""http://a.example.com""#, Yes), (r#""http://badexample.com""#, No)]),
        ("host = '127.0.0.1'", &[(r#""http://0x7f.1/""#, Yes), (r#""http://[::ffff:127.0.0.1]/""#, Yes)]),
    ];
    for (constraint, values) in cases {
        for (value, expected) in *values {
            assert_eq!(verdict("x", constraint, &format!(r#"{{"x":{value}}}"#)), *expected, "{constraint} on {value}");
        }
        assert_eq!(verdict("x", constraint, "{}"), No, "{constraint} on a missing argument");
    }
}

#[test]
fn dotted_names_reach_into_objects_and_lists() {
    for (arguments, expected) in [
        (r#"{"a":{"b":1}}"#, Yes),
        (r#"{"a.b":1}"#, Yes),
        (r#"{"a":[{"b":1},{"b":1}]}"#, Yes),
        (r#"{"a":[{"b":1},{}]}"#, Unclear),
        (r#"{"a":{"b":2},"a.b":1}"#, Unclear),
        (r#"{"a":"{\"b\":1}"}"#, Unclear),
        (r#"{"a":{"c":1}}"#, No),
    ] {
        assert_eq!(verdict("a.b", "equals = 1", arguments), expected, "{arguments}");
    }
}

#[test]
fn a_constrained_key_in_another_case_refuses_the_call() {
    let rules = rules(Ask, &["decision = 'allow'", "args.path.under = '/etc'; decision = 'deny'"]);
    let ruling = rules.decide(&["me".into()], &tool("t"), &json(r#"{"Path":"/etc/passwd"}"#), &OneLink);
    assert_eq!(ruling.unwrap_err(), Ambiguity::CaseVariant { found: "Path".into(), meant: "path".into() });
}

#[test]
fn an_argument_that_the_tool_ignores_earns_no_allow() {
    let rules = rules(Ask, &["args.path.under = '/notes'; decision = 'allow'"]);
    let decide = |schema: &str| {
        let (schema, arguments) = (json(schema), json(r#"{"path":"/notes","paths":["/etc/passwd"]}"#));
        rules.decide(&["me".into()], &tool("t").with_schema(Some(&schema)), &arguments, &OneLink).unwrap().decision
    };
    assert_eq!(
        [r#"{"properties":{"paths":{}}}"#, r#"{"properties":{"path":{}}}"#, "{}"].map(decide),
        [Ask, Allow, Allow]
    );
}

#[test]
fn a_uri_cannot_be_respelled_past_a_rule() {
    let allow = "resources = 'file:///docs/*'; decision = 'allow'";
    let rules = rules(Ask, &[allow, "resources = 'file:///docs/secret*'; decision = 'deny'"]);
    let decide =
        |uri| rules.decide(&["me".into()], &Subject::new(Kind::Resource, uri), &json("{}"), &OneLink).unwrap().decision;
    assert_eq!([decide("file:///docs/a%20b"), decide("file:///other")], [Allow, Ask]);
    for uri in ["file:///docs/%73ecret", "file:///docs//secret", "file:///docs/%2e%2e/etc", "FILE:///docs/secret"] {
        assert_eq!(decide(uri), Deny, "{uri}");
    }
    assert_eq!(rules.best_case(&["me".into()], &Subject::template("file:///{path}")), Allow);
    assert_eq!(rules.best_case(&["me".into()], &Subject::template("db://{table}")), Ask);
}

#[test]
fn a_refusal_says_what_would_be_allowed() {
    let rules = rules(
        Deny,
        &[
            "tools = 'read'; args.path.under = '/notes'; decision = 'allow'",
            "name = 'keys'; args.path.glob = '*.key'; decision = 'deny'",
        ],
    );
    let ruling = rules.decide(&["me".into()], &tool("read"), &json(r#"{"path":"/notes/a.key"}"#), &OneLink);
    assert_eq!(ruling.map(|ruling| (ruling.decision, ruling.reason)), Ok((Deny, "rule \"keys\"".into())));
    assert_eq!(
        rules.advice(&["me".into()], &tool("read")),
        "It is allowed when `path` is an absolute path under /notes, \
         except when `path` is text that matches the glob *.key."
    );
    assert_eq!(
        rules.advice(&["me".into()], &tool("write")),
        "No arguments would allow this tool. Other rules allow tools that match: read."
    );
}

#[test]
fn rules_that_name_nothing_draw_warnings() {
    let rules = rules(
        Ask,
        &[
            "tools = ['f__raed', 'f__read', 'late__*']; decision = 'deny'",
            "tools = 'f__*'; args.pth.max = 1; decision = 'deny'",
        ],
    );
    let tools = [("f__read", json(r#"{"properties":{"path":{}}}"#))];
    assert_eq!(
        rules.warnings(&tools, &["late__".into()]),
        [
            "rule 1: `f__raed` matches no known tool (did you mean `f__read`?)",
            "rule 2: no tool that it names has an argument `pth` (did you mean `path`?)"
        ]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn order_does_not_matter_and_no_call_beats_the_best_case(
        texts in prop::collection::vec(
            "(agents = '(me|you)'; )?(tools = '(a|b|\\*)'; )?(args\\.n\\.max = [0-3]; )?decision = '(allow|ask|deny)'",
            0..6,
        ),
        arguments in r#"\{("n":([0-4]|null|\[1,4\]))?\}"#,
    ) {
        let mut texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        let decide = |texts: &[&str]| rules(Deny, texts).decide(&["me".into()], &tool("a"), &json(&arguments), &OneLink).unwrap().decision;
        let decision = decide(&texts);
        prop_assert!(decision >= rules(Deny, &texts).best_case(&["me".into()], &tool("a")));
        texts.reverse();
        prop_assert_eq!(decide(&texts), decision);
    }
}

#[test]
fn a_sub_agent_gains_nothing_by_its_name() {
    let rules = rules(
        Deny,
        &[
            "agents = 'lead'; tools = ['read', 'write']; decision = 'allow'",
            "agents = 'admin'; decision = 'allow'",
            "agents = 'admin'; tools = 'pay'; decision = 'ask'",
            "agents = 'intern'; tools = 'write'; decision = 'deny'",
        ],
    );
    for (sub_agent, name, decision) in [
        ("admin", "read", Allow),
        ("admin", "drop", Deny),
        ("admin", "pay", Deny),
        ("intern", "read", Allow),
        ("intern", "write", Deny),
    ] {
        let agents = ["lead".into(), sub_agent.into()];
        assert_eq!(rules.decide(&agents, &tool(name), &json("{}"), &OneLink).unwrap().decision, decision);
        assert_eq!(rules.best_case(&agents, &tool(name)), decision, "{sub_agent} {name}");
    }
}

#[test]
fn every_rule_that_asks_has_its_quorum() {
    let rules = rules(
        Ask,
        &[
            "tools = 'pay'; decision = 'allow'; ask_from = { amount = 100, currency = 'USD' }; approvers = ['a', 'b']",
            "args.to.equals = 'abroad'; decision = 'ask'; approvers = ['b', 'c']; quorum = 2",
        ],
    );
    let asked = |name, arguments, amounts: &[&str]| {
        let ruling = rules.decide(&["me".into()], &tool(name), &json(arguments), &OneLink).unwrap();
        let [price, most] = [0, 1].map(|place| amounts.get(place).and_then(|amount| amount.parse().ok()));
        ruling.asking(price, most).quorums.iter().map(Quorum::to_string).collect::<Vec<_>>().join("; ")
    };
    assert_eq!(asked("pay", "{}", &["99 USD"]), "");
    for amounts in [&["100 USD"][..], &["1 USD", "500 USD"], &["1 EUR"], &[], &["unpriced", "1 USD"]] {
        assert_eq!(asked("pay", "{}", amounts), "1 of a, b");
    }
    assert_eq!(asked("pay", r#"{"to":"abroad"}"#, &["100 USD"]), "1 of a, b; 2 of b, c");
    assert_eq!(asked("other", "{}", &[]), "owner");
}
