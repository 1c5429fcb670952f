//! Who is calling, and whether they still may.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::digest::Digest;
use counterfoil_core::terms::{ALL_CALLS, Ending, Terms};
use counterfoil_core::token::{Proof, ProofError, Token, TokenError};
use counterfoil_store::Standing;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use super::Gateway;

/// Past either, the cache starts again.
const MAX_CACHED_TOKENS: usize = 4096;
const MAX_CACHED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Caller {
    /// The agent that the owner named, and each that it has delegated to in turn.
    pub agents: Arc<[String]>,
    /// All of those as one key, so that no sub-agent shares anything with an agent of the same name.
    pub identity: Arc<str>,
    pub token: Option<Arc<Token>>,
    /// It is the owner's own client, whose answer to a question is the owner's.
    pub(super) speaks_for_owner: bool,
    /// It is the one client of a stdio gateway, and so has an implicit run of its own.
    pub(super) has_own_process: bool,
    /// The run that the owner has put it in.
    pub run: Option<Uuid>,
    pub(super) token_text: Option<Arc<str>>,
    /// The call that its proof of possession is for.
    pub(super) proven_call: Option<Digest>,
    /// What was wrong with the way that it presented itself.
    pub(super) flaw: Option<Denial>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Denial {
    #[error(transparent)]
    Token(#[from] TokenError),
    /// A replayed proof is one of these.
    #[error(transparent)]
    Store(#[from] counterfoil_store::Error),
}

/// Callers whose tokens' signatures have been checked, and the size of those.
#[derive(Default)]
pub struct Known(Mutex<(HashMap<Arc<str>, Caller>, usize)>);

impl Caller {
    /// A caller that is bound by the rules alone, as it can reach the gateway's files anyway.
    pub fn local(agent: &str) -> Self {
        Self::named([agent.into()].into())
    }

    /// For a client that the owner has started. A token's bearer is never taken for the owner.
    pub fn in_owners_client(self) -> Self {
        Self { speaks_for_owner: self.token.is_none(), has_own_process: true, ..self }
    }

    fn named(agents: Arc<[String]>) -> Self {
        // No name has a control character.
        let identity = agents.join("\u{1f}").into();
        Self {
            agents,
            identity,
            token: None,
            speaks_for_owner: false,
            has_own_process: false,
            run: None,
            token_text: None,
            proven_call: None,
            flaw: None,
        }
    }

    pub fn agent(&self) -> &str {
        self.agents.last().map_or("", String::as_str)
    }

    /// Who answers for it, and whose share of each limit it uses.
    pub fn first_agent(&self) -> &str {
        self.agents.first().map_or("", String::as_str)
    }

    pub fn token_id(&self) -> Option<Uuid> {
        self.token.as_deref().map(Token::id)
    }

    pub fn in_run(self, run: Option<Uuid>) -> Self {
        Self { run, ..self }
    }

    /// With a denial, its calls are refused, on record.
    pub fn turned_away(self, denial: Option<Denial>) -> Self {
        Self { flaw: denial.or(self.flaw.clone()), ..self }
    }

    /// For a request with several calls, as one proof of possession is good for one.
    pub fn without_proven_call(self) -> Self {
        Self { proven_call: None, ..self }
    }

    /// The runs that its calls must be within.
    pub fn ties(&self) -> impl Iterator<Item = Uuid> {
        self.run.into_iter().chain(self.token.iter().flat_map(|token| token.links()).filter_map(|named| named.link.run))
    }

    /// Ending any of these ends its calls.
    pub(super) fn rests_on(&self) -> impl Iterator<Item = (Uuid, Ending)> {
        let ids = self
            .token
            .iter()
            .flat_map(|token| token.links().map(|link| link.id).chain(token.issuers().iter().copied()));
        ids.map(|id| (id, Ending::Revoked)).chain([(ALL_CALLS, Ending::Stopped)])
    }

    pub(super) fn check_against(&self, standing: &Standing) -> Result<(), Denial> {
        self.flaw.clone().map_or(Ok(()), Err)?;
        let Some(token) = &self.token else { return Ok(()) };
        token.check_time(Timestamp::now())?;
        Ok(check_revocations(token, standing)?)
    }
}

pub fn check_revocations(token: &Token, standing: &Standing) -> Result<(), TokenError> {
    if token.issuers().iter().any(|issuer| standing.has_ended(*issuer)) {
        return Err(TokenError::RotatedOut);
    }
    if token.links().any(|link| standing.has_ended(link.id)) { Err(TokenError::Revoked) } else { Ok(()) }
}

impl Gateway {
    /// Fails only if nobody can be said to be calling. A caller whose token has expired, or whose proof is
    /// bad, is known: it is returned, to be refused on record. [`Self::check`] tells the two apart.
    pub async fn authenticate(
        &self,
        token: &str,
        proof: Option<&str>,
        is_sent_here: impl FnOnce(&Proof, &Token) -> bool,
    ) -> Result<Caller, Denial> {
        let mut caller = self.recognise(token)?;
        let Some(known) = caller.token.as_deref() else { return Ok(caller) };
        let (now, unproven) = (Timestamp::now(), |error: ProofError| Some(TokenError::from(error).into()));
        caller.flaw = match (known.holder(), proof) {
            (None, None) => None,
            (None, Some(_)) => unproven(ProofError::Needless),
            (Some(_), None) => unproven(ProofError::Missing),
            (Some(holder), Some(proof)) => match Proof::verify(proof, token, holder, now) {
                Err(error) => unproven(error),
                Ok((proof, _)) if !is_sent_here(&proof, known) => {
                    unproven(ProofError::Wrong("is for another request (htm, htu)"))
                }
                Ok((proof, ticket)) => {
                    caller.proven_call = proof.call;
                    let once = Terms { now, tickets: vec![ticket], ..Terms::default() };
                    self.store.spend(once).wait(self.is_quiet()).await.err().map(Denial::from)
                }
            },
        };
        Ok(caller)
    }

    /// As [`Self::authenticate`], for credentials that did not come in HTTP's headers.
    pub async fn authenticate_without_http(&self, token: &str, proof: Option<&str>) -> Result<Caller, Denial> {
        let is_ours =
            |proof: &Proof, token: &Token| proof.method == Proof::WITHOUT_HTTP && proof.url == token.last().audience;
        self.authenticate(token, proof, is_ours).await
    }

    /// Whether this caller may do anything at this moment.
    pub fn check(&self, caller: &Caller) -> Result<(), Denial> {
        caller.check_against(&*self.store.standing()?)
    }

    /// Resolves when this caller's token expires or is revoked.
    pub fn lapse_of(self: &Arc<Self>, caller: &Caller) -> impl Future<Output = Denial> + use<> {
        let (gateway, caller, mut events) = (self.clone(), caller.clone(), self.events.subscribe());
        async move {
            loop {
                if let Err(denial) = gateway.check(&caller) {
                    return denial;
                }
                let expires = caller.token.as_ref().map_or(Timestamp::MAX, |token| token.expires());
                let left = Timestamp::now().duration_until(expires).max(jiff::SignedDuration::ZERO).unsigned_abs();
                let _ = tokio::time::timeout(left, events.changed()).await;
            }
        }
    }

    /// Resolves when one of these is ended, by an event that the receiver has not seen.
    pub(super) async fn end_of(&self, ids: &[(Uuid, Ending)], mut events: watch::Receiver<()>) -> Ending {
        loop {
            let _ = events.changed().await;
            if let Some((_, ending)) =
                self.store.standing().ok().and_then(|now| ids.iter().find(|(id, _)| now.has_ended(*id)))
            {
                return *ending;
            }
        }
    }

    fn recognise(&self, text: &str) -> Result<Caller, Denial> {
        let bounds = self.limits().token();
        let is_within = |caller: &&Caller| text.len() <= bounds.bytes && caller.agents.len() <= bounds.links;
        if let Some(caller) = self.known.0.lock().0.get(text).filter(is_within) {
            return Ok(caller.clone());
        }
        let standing = self.store.standing()?;
        let token = Token::verify(text, &standing.keys, bounds)?;
        // A key that has been rotated out may be in anyone's hands, so what it signs names nobody.
        if check_revocations(&token, &standing) == Err(TokenError::RotatedOut) {
            return Err(TokenError::RotatedOut.into());
        }
        let (agents, text) = (token.links().map(|named| named.link.agent.clone()).collect(), Arc::<str>::from(text));
        let caller = Caller { token: Some(token.into()), token_text: Some(text.clone()), ..Caller::named(agents) };
        let (callers, bytes) = &mut *self.known.0.lock();
        if callers.len() == MAX_CACHED_TOKENS || *bytes > MAX_CACHED_BYTES {
            (*callers, *bytes) = Default::default();
        }
        *bytes += text.len();
        callers.insert(text, caller.clone());
        Ok(caller)
    }
}
