//! Times the pure decision: a cached three-link token and N rules, for `scripts/bench`.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::keys::SigningKey;
use counterfoil_core::rules::{Decision, Kind, Paths, Readings, Rules, Subject};
use counterfoil_core::token::{Bounds, Link, Token};
use jiff::Timestamp;
use serde_json::{from_value, json};

const BOUNDS: Bounds = Bounds { bytes: 64 << 10, links: 16 };
const BATCHES: usize = 101;
const CALLS_IN_A_BATCH: usize = 1000;

/// Resolving a path is the file system's work, and no part of the decision.
struct AsWritten;

impl Paths for AsWritten {
    fn readings(&self, path: &str) -> Option<Readings> {
        Some(Readings { written: path.into(), resolved: vec![path.into()] })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = std::env::args().nth(1).ok_or("usage: decide RULES")?.parse()?;
    let (rules, token, now) = (rules(count)?, token()?, Timestamp::UNIX_EPOCH);
    let agents: Vec<_> = token.links().map(|named| named.link.agent.clone()).collect();
    let tools: Vec<_> = (0..count / 4).map(|server| format!("server{server}__read_file")).collect();
    let arguments = Json::of(&json!({"path": "/work/notes/plan.md", "lines": 40}));

    let mut nanos = Vec::new();
    let mut names = tools.iter().cycle();
    for _ in 0..BATCHES {
        let start = Instant::now();
        for name in names.by_ref().take(CALLS_IN_A_BATCH) {
            let subject = Subject::new(Kind::Tool, black_box(name));
            let is_allowed = token.check_time(now).is_ok()
                && token.check_model(Some("model-1")).is_ok()
                && token.check_grants(&subject, Some((&arguments, &AsWritten))).is_ok()
                && black_box(token.charges(None, now)).is_ok()
                && rules.decide(&agents, &subject, &arguments, &AsWritten)?.decision == Decision::Allow;
            is_allowed.then_some(()).ok_or("a call was refused")?;
        }
        nanos.push(start.elapsed().as_nanos());
    }
    let median = *nanos.select_nth_unstable(BATCHES / 2).1 as f64 / CALLS_IN_A_BATCH as f64;
    println!("{}", json!({"p50_us": median / 1000.0}));
    Ok(())
}

/// Four for each server, of the kinds that people write.
fn rules(count: usize) -> Result<Rules, Box<dyn Error>> {
    let of_server = |n| {
        [
            json!({"tools": format!("server{n}__read_*"), "args": {"path": {"under": "/work"}}, "decision": "allow"}),
            json!({"tools": format!("server{n}__*"), "args": {"lines": {"min": 1000}}, "decision": "ask"}),
            json!({"tools": format!("*__drop_{n}"), "decision": "deny"}),
            json!({"agents": format!("team{n}"), "tools": [format!("server{n}__write_file")], "decision": "allow"}),
        ]
    };
    let rules = (0..count / 4).flat_map(of_server).map(from_value).collect::<Result<_, _>>()?;
    Ok(Rules::compile(Decision::Ask, rules, &AsWritten).map_err(|(_, error)| error)?)
}

fn token() -> Result<Token, Box<dyn Error>> {
    let key = SigningKey::from_seed([1; 32])?;
    let link = |agent, grant, budget| {
        let audience = key.public().name();
        from_value::<Link>(
            json!({"jti": "1", "sub": agent, "aud": audience, "exp": 60, "grants": [grant], "models": "model-*", "budget": budget, "delegate": true}),
        )
    };
    let mut text = jws::sign(&link("lead", json!({"tools": "server*"}), json!({"calls": 1000}))?, &key);
    for (agent, grant) in [
        ("helper", json!({"tools": ["*__read_*", "*__list_*"]})),
        ("reader", json!({"tools": "*__read_file", "args": {"path": {"under": "/work/notes"}}})),
    ] {
        text = Token::delegate(&text, link(agent, grant, json!({}))?, &key, BOUNDS)?;
    }
    Ok(Token::verify(&text, &[key.public().clone()], BOUNDS)?)
}
