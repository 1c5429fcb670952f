//! What a call's token, the rules and its evidence say of it at one moment. Nothing is spent here.

use counterfoil_core::budget::{Money, OtherCurrency};
use counterfoil_core::evidence::{Evidence, Nonce};
use counterfoil_core::jws;
use counterfoil_core::receipt::Grounds;
use counterfoil_core::rules::{Asking, Decision, Kind, Requirement, Ruling};
use counterfoil_core::terms::{ALL_CALLS, Terms, Ticket, Unmet};
use counterfoil_core::token::Excess;
use counterfoil_store::Standing;
use jiff::Timestamp;

use super::admission::{Aim, Target};
use super::routing::{NoRoute, Route};
use super::stop::Stop;
use super::{Access, Call, Caller, Method};
use crate::files::LocalPaths;
use crate::target::context::Reading;

pub struct Judged {
    pub route: Route,
    pub target: Target,
    pub reason: String,
    pub terms: Terms,
    pub price: Option<Money>,
    pub asking: Option<Asking>,
    /// Each with the rule that has it.
    requirements: Vec<(Requirement, String)>,
    /// An earlier call has met the requirements, been approved, and paid.
    is_continuation: bool,
}

impl Access {
    pub(super) async fn judge(&self, call: &Call, aim: &Aim, grounds: &mut Grounds) -> Result<Judged, Stop> {
        let (standing, list, caller) = (self.gateway.store.standing()?, call.method.list(), &self.caller);
        let (subject, is_continuation) = (list.subject(&aim.name), grounds.continues.is_some());
        let beyond_token = |excess| beyond_token(excess, list.kind());
        caller.check_against(&standing)?;
        if standing.has_ended(ALL_CALLS) {
            return Err(Unmet::Stopped.into());
        }
        if let Some(token) = &caller.token {
            if token.holder().is_some() && caller.proven_call != Some(aim.digest()) {
                return Err(Stop::refused(
                    "the DPoP proof is not for this call",
                    "Its `call` claim must be this call's digest.",
                ));
            }
            // By name first, so that no server is started for a call that the token cannot cover.
            token.check_grants(&subject, None).map_err(beyond_token)?;
            if !is_continuation {
                token.check_model(call.evidence.model.as_ref().map(|model| model.id.as_str())).map_err(beyond_token)?;
            }
        }

        let route = self.route(list, &aim.name).await.map_err(|no_route| match no_route {
            NoRoute::Unknown(error) => Stop::Invalid { reason: format!("unknown {}", list.kind()), error },
            NoRoute::Unavailable(error) => Stop::Unavailable(error),
            NoRoute::Held { server, failure } => Stop::Failed { server, failure },
        })?;
        let (setup, subject) = (route.catalog.setup.clone(), route.subject(list, &aim.name));
        let target = match (&aim.task, &route.member) {
            (Some(task), _) => {
                Target::Server(task.instance.upgrade().ok_or_else(|| Stop::invalid("the task has expired"))?)
            }
            (None, Some(member)) => Target::Server(member.instance.clone()),
            (None, None) => Target::Context(Reading::new(&setup.context_roots, &aim.arguments)),
        };
        let paths = target.paths();
        if let Some(token) = &caller.token {
            token.check_grants(&subject, Some((&aim.arguments, &paths))).map_err(beyond_token)?;
        }
        let ruling = setup.rules.decide(&caller.agents, &subject, &aim.arguments, &paths)?;
        if ruling.decision == Decision::Deny {
            let (advice, rules) = (setup.rules.advice(&caller.agents, &subject), Some(setup.rules.digest()));
            return Err(Stop::Refused { reason: ruling.reason, advice, rules });
        }

        let terms = Terms {
            now: Timestamp::now(),
            rests_on: caller.rests_on().chain([ALL_CALLS]).collect(),
            ..Terms::default()
        };
        let mut judged = Judged {
            route,
            target,
            reason: String::new(),
            terms,
            price: None,
            asking: None,
            requirements: Vec::new(),
            is_continuation,
        };
        if !is_continuation {
            judged.add_demands(&ruling, caller, &call.evidence, aim)?;
            let nonce =
                call.evidence.nonce.as_deref().map(|nonce| check_nonce(nonce, caller, aim, &standing)).transpose()?;
            (grounds.price, grounds.nonce) = (judged.price, nonce.as_ref().map(|ticket| ticket.id));
            judged.terms.tickets.extend(nonce);
        }
        Ok(Judged { reason: ruling.reason, ..judged })
    }
}

impl Judged {
    fn add_demands(&mut self, ruling: &Ruling, caller: &Caller, evidence: &Evidence, aim: &Aim) -> Result<(), Stop> {
        if let Some(member) = self.route.member.as_ref().filter(|_| aim.method == Method::CallTool) {
            self.price =
                member.mount.prices.of(&self.route.real_name, &aim.arguments).map_err(|it| Stop::refused(it, ""))?;
        }
        let most = evidence.intent.as_ref().and_then(|intent| intent.max_amount);
        if let Some((_, price)) = most.zip(self.price).filter(|(most, price)| !most.covers(*price)) {
            return Err(Stop::refused(
                "its price is beyond the maximum that its intent states",
                format_args!("It costs {price}."),
            ));
        }
        let (now, unpayable) = (self.terms.now, |error: OtherCurrency| Stop::refused(error, ""));
        if let Some(token) = &caller.token {
            self.terms.add_charges(token.charges(self.price, now).map_err(unpayable)?);
        }
        for rule in &ruling.demands {
            self.terms.add_charges(rule.charges(self.price, now).map_err(unpayable)?);
            self.requirements.extend(rule.require.iter().map(|requirement| (*requirement, rule.label.clone())));
        }
        self.asking = ruling.asking(&self.price.into_iter().chain(most).collect::<Vec<_>>());
        Ok(())
    }

    pub fn check_requirements(&self, caller: &Caller, evidence: &Evidence) -> Result<(), Stop> {
        for (requirement, rule) in &self.requirements {
            let (is_met, how) = match requirement {
                Requirement::Proof => {
                    (caller.proven_call.is_some(), "Use a token that has a holder, with a DPoP proof.")
                }
                Requirement::Nonce => {
                    (evidence.nonce.is_some(), "Send a preflight's nonce as `counterfoil/nonce` in `_meta`.")
                }
                Requirement::Intent => {
                    (evidence.intent.is_some(), "Send {\"purpose\": …} as `counterfoil/intent` in `_meta`.")
                }
                Requirement::Authorization => {
                    (evidence.authorization.is_some(), "Send it as `counterfoil/authorization` in `_meta`.")
                }
            };
            if !is_met {
                return Err(Stop::refused(format_args!("{rule} requires its {requirement}"), how));
            }
        }
        Ok(())
    }

    pub fn involves_people(&self, evidence: &Evidence) -> bool {
        !self.is_continuation
            && (self.asking.is_some() || evidence.proposal.is_some() || !evidence.approvals.is_empty())
    }
}

impl Target {
    pub fn paths(&self) -> LocalPaths<'_> {
        LocalPaths::new(if let Self::Context(reading) = self { Some(reading.base()) } else { None })
    }
}

fn check_nonce(text: &str, caller: &Caller, aim: &Aim, standing: &Standing) -> Result<Ticket, Stop> {
    let refusal =
        |cause: &dyn std::fmt::Display| Stop::refused(format_args!("its nonce {cause}"), "Make a new preflight.");
    let nonce = jws::verify::<Nonce>(text, standing.key.public().key());
    let nonce = nonce.map_err(|error| refusal(&format_args!("is not valid: {error}")))?;
    if (&nonce.agents[..], nonce.token, nonce.call) != (&caller.agents, caller.token_id(), aim.digest()) {
        return Err(refusal(&"is for another call or caller"));
    }
    let ticket = Ticket { id: nonce.id, kind: "nonce", expires: nonce.expires };
    if Timestamp::now() < nonce.expires { Ok(ticket) } else { Err(refusal(&"has expired")) }
}

fn beyond_token(excess: Excess, kind: Kind) -> Stop {
    match excess {
        Excess::Grants(grants) => Stop::refused(
            format_args!("the token does not grant this {kind}"),
            format_args!("The token grants {grants}."),
        ),
        Excess::Model(models) => Stop::refused(
            "the token does not allow this model",
            format_args!("Name one that matches {models} as `counterfoil/model` in `_meta`."),
        ),
        Excess::Ambiguous(ambiguity) => ambiguity.into(),
    }
}
