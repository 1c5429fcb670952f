//! What a caller can do with its authority besides calling: pass it on, try it out, and follow its approvals.

use counterfoil_core::evidence::Nonce;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::jws;
use counterfoil_core::period::Period;
use counterfoil_core::token::{Token, TokenError};
use counterfoil_store::Pending;
use jiff::Timestamp;
use uuid::Uuid;

use super::caller::Denial;
use super::rehearsal::Rehearsal;
use super::{Access, Call, Caller, Gateway, delivery};
use crate::approvals::{self, AnswerError};
use crate::mcp::RpcError;
use crate::state::new_id;
use crate::tokens::Wish;

const NONCE_LASTS: Period = Period::seconds(60);

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Preflight {
    /// Send it with the call, as `counterfoil/nonce`.
    pub nonce: String,
    #[schemars(with = "String")]
    pub expires: Timestamp,
    pub needs_approval: bool,
}

impl From<Preflight> for Object {
    fn from(preflight: Preflight) -> Self {
        Json::of(&preflight).as_object().unwrap_or_default()
    }
}

impl Access {
    /// Judges a call without making it, and returns a nonce for it.
    pub async fn preflight(&self, call: Call) -> Result<Preflight, RpcError> {
        let Rehearsal { access, call, aim, judged } = self.rehearse(call).await;
        let cleared = judged.and_then(|judged| {
            judged.check_requirements(&access.caller, &call.evidence, false)?;
            judged.check_affordable(&self.gateway.store)?;
            Ok((judged, self.gateway.store.standing()?))
        });
        let (judged, standing) = cleared.map_err(|stop| delivery::explain(stop).error)?;
        let (now, caller) = (Timestamp::now(), &access.caller);
        let expires = Timestamp::from_second(NONCE_LASTS.after(now).as_second()).unwrap_or(now);
        let nonce = Nonce {
            id: new_id(now),
            expires,
            agents: caller.agents.to_vec(),
            token: caller.token_id(),
            call: aim.digest(),
        };
        Ok(Preflight { nonce: jws::sign(&nonce, &standing.key), expires, needs_approval: judged.asking.is_needed() })
    }
}

impl Gateway {
    /// A child of the caller's token.
    pub fn delegate(&self, caller: &Caller, wish: Wish) -> Result<String, Denial> {
        let standing = self.store.standing()?;
        caller.check_against(&standing)?;
        let (parent, text) = caller.token.as_ref().zip(caller.token_text.as_ref()).ok_or(TokenError::NotDelegable)?;
        Ok(Token::delegate(text, wish.link_after(parent.last()), &standing.key, self.limits().token())?)
    }

    /// The parts of a detached JWS, under the log's key.
    pub(crate) fn sign_detached(&self, kind: &str, content: &str) -> counterfoil_store::Result<(String, String)> {
        Ok(jws::sign_detached(kind, content, &self.store.standing()?.key))
    }

    /// Those that the caller or its sub-agents wait for, and those that it is asked to answer.
    pub fn proposals_for(&self, caller: &Caller) -> counterfoil_store::Result<Vec<Pending>> {
        let concerns = |pending: &Pending| {
            let question = &pending.proposal.question;
            let is_approver =
                |name: &String| name != counterfoil_core::approval::OWNER && question.eligible.contains_key(name);
            question.agents.starts_with(&caller.agents) || matches!(&caller.agents[..], [name] if is_approver(name))
        };
        Ok(self.store.proposals(Timestamp::now())?.into_iter().filter(concerns).collect())
    }

    /// Only the signature counts, not who brings it.
    pub async fn answer(&self, proposal: Uuid, signature: String) -> Result<Pending, AnswerError> {
        self.blocking(move |store| {
            Ok(approvals::answer(store, approvals::find(store, proposal)?, &signature, None)?.pending)
        })
        .await
    }
}
