//! What a caller sends along with a call, to be enforced and recorded. It is the same on every edge.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::budget::Money;
use crate::digest::Digest;
use crate::json::{Json, Object};
use crate::jws::Document;
use crate::max_tokens::MaxTokens;
use crate::plan::Task;
use crate::receipt::Salt;
use crate::text::clip;

/// What its keys begin with, where they sit among others.
pub const PREFIX: &str = "counterfoil/";
/// Of all but the token, which has its own limit.
const MAX_BYTES: usize = 64 << 10;
const MAX_MODEL_ID: usize = 256;
const MAX_CONTEXT: usize = 4 << 10;
const MAX_TRACE_STATE: usize = 512;

#[derive(Clone, Default)]
pub struct Evidence {
    pub token: Option<String>,
    pub proof: Option<String>,
    pub nonce: Option<String>,
    pub intent: Option<StatedIntent>,
    pub model: Option<Model>,
    /// For the outside decision service. It may be a credential, so it is never stored.
    pub authorization: Option<String>,
    pub proposal: Option<String>,
    pub approvals: Vec<String>,
    pub run: Option<Uuid>,
    pub task: Option<Task>,
    /// What `plan` said of this call, or just the plan's id.
    pub plan: Option<Json>,
    /// The one of a route's targets that the caller chooses.
    pub target: Option<String>,
    pub max_tokens: Option<MaxTokens>,
    pub idempotency_key: Option<String>,
    /// Calls in different scopes, such as two responses of a model, are not repeats of each other.
    pub idempotency_scope: Option<String>,
    /// Whatever the caller wants on record.
    pub receipt_context: Option<Json>,
    /// What a gateway that is calling says of its own receipt and token.
    pub receipt: Option<Uuid>,
    pub token_ref: Option<Uuid>,
    /// W3C trace context. Unlike the rest, it goes on to the tool.
    pub trace_parent: Option<String>,
    pub trace_state: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatedIntent {
    pub purpose: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_amount: Option<Money>,
}

#[derive(Clone)]
pub struct Model {
    pub id: String,
    /// The id alone, or an object with it and whatever else the caller says.
    pub metadata: Json,
}

/// A preflight's word that one caller may make one call, once and soon.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nonce {
    #[serde(rename = "jti")]
    pub id: Uuid,
    #[serde(rename = "exp", with = "jiff::fmt::serde::timestamp::second::required")]
    pub expires: Timestamp,
    pub agents: Vec<String>,
    pub token: Option<Uuid>,
    pub call: Digest,
}

impl Document for Nonce {
    const TYPE: &'static str = "counterfoil-nonce";
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EvidenceError {
    #[error("`{PREFIX}{0}` is no evidence that this gateway knows")]
    Unknown(String),
    #[error("`{PREFIX}{0}` must be {1}")]
    Malformed(String, &'static str),
    #[error("`{PREFIX}{0}` appears twice")]
    Twice(String),
    #[error("`{PREFIX}task` is malformed: {0}")]
    Task(String),
    #[error("the call's evidence is longer than 64 KiB")]
    TooLong,
}

/// What proofs, nonces and approvals are bound to. Numbers count digit for digit.
pub fn call_digest(method: &str, name: &str, arguments: &Json) -> Digest {
    Digest::of(&[method.as_bytes(), b"\n", name.as_bytes(), b"\n", arguments.compact().as_bytes()])
}

impl Evidence {
    /// Takes ours out of `_meta`, so that no tool sees it. Nothing is passed over: what is not understood is an error.
    pub fn take_from(params: &mut Object) -> Result<Self, EvidenceError> {
        let (meta, mut evidence, mut seen, mut bytes) = (params.object("_meta"), Self::default(), Vec::new(), 0);
        for (key, value) in meta.iter() {
            let Some(name) = key.strip_prefix(PREFIX) else { continue };
            bytes += if name == "token" { 0 } else { value.text().len() };
            if bytes > MAX_BYTES {
                return Err(EvidenceError::TooLong);
            }
            if seen.contains(&key) {
                return Err(EvidenceError::Twice(name.into()));
            }
            evidence.set(name, value)?;
            params.edit("_meta", |meta| meta.remove(&key));
            seen.push(key);
        }
        // As W3C has it, a trace context that is malformed is ignored.
        evidence.trace_parent = meta.str("traceparent").filter(|it| is_trace_parent(it)).map(String::from);
        let state = meta.str("tracestate").filter(|it| evidence.trace_parent.is_some() && it.len() <= MAX_TRACE_STATE);
        evidence.trace_state = state.map(String::from);
        Ok(evidence)
    }

    fn set(&mut self, name: &str, value: &Json) -> Result<(), EvidenceError> {
        fn read<T: DeserializeOwned>(name: &str, value: &Json, shape: &'static str) -> Result<T, EvidenceError> {
            value.decode().ok_or_else(|| EvidenceError::Malformed(name.into(), shape))
        }
        let text = || read(name, value, "a string").map(Some);
        match name {
            "token" => self.token = text()?,
            "proof" => self.proof = text()?,
            "nonce" => self.nonce = text()?,
            "authorization" => self.authorization = text()?,
            "proposal" => self.proposal = text()?,
            "run" => self.run = Some(read(name, value, "a run's id")?),
            "task" => self.task = Some(Task::parse(value).map_err(EvidenceError::Task)?),
            "plan" => self.plan = Some(value.detached()),
            "target" => self.target = text()?,
            "idempotency_key" => self.idempotency_key = text()?.filter(|key: &String| !key.is_empty()),
            "idempotency_scope" => self.idempotency_scope = text()?,
            "receipt" => self.receipt = Some(read(name, value, "a receipt's id")?),
            "token_ref" => self.token_ref = Some(read(name, value, "a token's id")?),
            "receipt_context" if value.text().len() > MAX_CONTEXT || value.check_strict(32).is_err() => {
                return Err(EvidenceError::Malformed(name.into(), "at most 4 KiB and 32 deep, with no key twice"));
            }
            "receipt_context" => self.receipt_context = Some(value.detached()),
            "max_tokens" => self.max_tokens = Some(read(name, value, "a whole number, and at least 100")?),
            "approval" => self.approvals.extend(text()?),
            "approvals" => self.approvals.extend(read::<Vec<String>>(name, value, "a list of strings")?),
            "intent" => {
                const SHAPE: &str = r#"{"purpose": TEXT}, perhaps with "max_amount": {"amount": N, "currency": CODE}"#;
                let intent = read::<StatedIntent>(name, value, SHAPE).ok().filter(|it| !it.purpose.trim().is_empty());
                self.intent = Some(intent.ok_or_else(|| EvidenceError::Malformed(name.into(), SHAPE))?);
            }
            "model" => {
                let id = value.get("id").unwrap_or(value.clone()).decode::<String>();
                let id = id.filter(|id| (1..=MAX_MODEL_ID).contains(&id.len()) && value.check_strict(8).is_ok());
                let id = id
                    .ok_or_else(|| EvidenceError::Malformed(name.into(), "a model's id, or an object with its `id`"))?;
                self.model = Some(Model { id, metadata: value.detached() });
            }
            _ => return Err(EvidenceError::Unknown(clip(name, 64).into())),
        }
        Ok(())
    }

    /// What is kept beside the receipt.
    pub fn readable(&self, salt: &Salt) -> Object {
        let authorization = self.authorization.as_ref().map(|it| Digest::of(&[salt.of_arguments(), it.as_bytes()]));
        let members = [
            ("intent", self.intent.as_ref().map(Json::of)),
            ("task", self.task.as_ref().map(Json::of)),
            ("model", self.model.as_ref().map(|model| model.metadata.clone())),
            ("authorization_digest", authorization.as_ref().map(Json::of)),
            ("proposal", self.proposal.as_ref().map(Json::of)),
            ("approvals", (!self.approvals.is_empty()).then(|| Json::of(&self.approvals))),
            ("receipt_context", self.receipt_context.clone()),
            ("token_ref", self.token_ref.as_ref().map(Json::of)),
            ("tracestate", self.trace_state.as_ref().map(Json::of)),
        ];
        members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

fn is_trace_parent(text: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_id = |field: &str, length| field.len() == length && field.contains(|digit| digit != '0');
    match text.splitn(5, '-').collect::<Vec<_>>()[..] {
        [version, trace, parent, flags] if [version, trace, parent, flags].into_iter().all(is_hex) => {
            version.len() == 2 && version != "ff" && is_id(trace, 32) && is_id(parent, 16) && flags.len() == 2
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::json;

    fn take(meta: &str) -> (Result<Evidence, EvidenceError>, String) {
        let mut params = json(&format!(r#"{{"_meta":{meta}}}"#)).as_object().unwrap();
        (Evidence::take_from(&mut params), params.to_json().to_string())
    }

    #[test]
    fn ours_is_taken_out_and_the_rest_stays() {
        let (evidence, rest) =
            take(r#"{"counterfoil\/token":"t","x":1.10,"counterfoil/approval":"a","counterfoil/approvals":["b"]}"#);
        let evidence = evidence.unwrap();
        assert_eq!((evidence.token.as_deref(), &evidence.approvals[..]), (Some("t"), &["a".into(), "b".into()][..]));
        assert_eq!(rest, r#"{"_meta":{"x":1.10}}"#);
    }

    #[test]
    fn what_is_not_understood_is_an_error() {
        for meta in [
            r#"{"counterfoil/nonce":1}"#,
            r#"{"counterfoil/nonse":"a"}"#,
            r#"{"counterfoil/nonce":"a","counterfoil/nonce":"b"}"#,
            r#"{"counterfoil/approvals":["a",null]}"#,
            r#"{"counterfoil/intent":{"purpose":" "}}"#,
            r#"{"counterfoil/intent":{"purpose":"a","max_amount":{"amount":1.5,"currency":"USD"}}}"#,
            r#"{"counterfoil/model":{"id":"a","id":"b"}}"#,
            &format!(r#"{{"counterfoil/authorization":"{}"}}"#, "x".repeat(MAX_BYTES)),
        ] {
            assert!(take(meta).0.is_err(), "{meta:.80}");
        }
    }

    #[test]
    fn a_call_is_known_by_every_digit() {
        let digest = |arguments| call_digest("tools/call", "delete", &json(arguments));
        assert_eq!(digest(r#"{"id":9007199254740992}"#), digest(r#"{ "id": 9007199254740992 }"#));
        assert_ne!(digest(r#"{"id":9007199254740992}"#), digest(r#"{"id":9007199254740993}"#));
    }
}
