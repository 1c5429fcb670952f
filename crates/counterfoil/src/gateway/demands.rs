//! What an allowed call must still bring or pay: evidence, money, and the leave of people.

use counterfoil_core::approval::Quorum;
use counterfoil_core::budget::{Money, OtherCurrency};
use counterfoil_core::evidence::{Evidence, Nonce};
use counterfoil_core::jws;
use counterfoil_core::receipt::Grounds;
use counterfoil_core::rules::{Decision, Requirement, Rule, Ruling};
use counterfoil_core::run::Check;
use counterfoil_core::terms::Ticket;
use counterfoil_store::{Standing, Store};
use jiff::Timestamp;

use super::admission::Aim;
use super::catalog::Leg;
use super::judgement::Judged;
use super::stop::Stop;
use super::{Call, Caller, Method};

/// What one leg would cost, or why this call may not use it.
pub type Offer = Result<Option<Money>, String>;

impl Judged {
    pub(super) fn add_demands(
        &mut self,
        ruling: &Ruling,
        caller: &Caller,
        call: &Call,
        aim: &Aim,
        standing: &Standing,
        grounds: &mut Grounds,
    ) -> Result<(), Stop> {
        let (evidence, legs) = (&call.evidence, self.route.legs.clone());
        self.offers = legs.iter().map(|leg| self.offer(leg, caller, call, aim)).collect();
        let is_wanted = |leg: &Leg| evidence.target.as_ref().is_none_or(|target| *target == leg.name);
        let open: Vec<_> =
            legs.iter().zip(&self.offers).filter(|(leg, offer)| is_wanted(leg) && offer.is_ok()).collect();
        if open.is_empty() {
            return Err(self.none_permitted(evidence));
        }
        // Until the planner has chosen, the dearest must be affordable.
        let price = open.iter().filter_map(|(_, offer)| *offer.as_ref().ok()?).max_by_key(|price| price.amount);
        self.asking = ruling.asking(price, evidence.intent.as_ref().and_then(|intent| intent.max_amount));
        let (run, exposure) = (&self.run.run, &self.exposure);
        if run.ceiling.allowance.keeps(Check::Approval) && open.iter().any(|(leg, _)| may_write(leg, aim)) {
            self.asking.add(format!("the run {} keeps approval on for writes", run.id), Quorum::owner(), None);
        }
        if open.iter().all(|(leg, _)| leg.manifest.may_see < exposure.class) {
            let names = open.iter().map(|(leg, _)| leg.name.as_str()).collect::<Vec<_>>().join(" and ");
            let reason = format!(
                "the run {} has read {} data from {}, which {names} may not see",
                run.id, exposure.class, exposure.source
            );
            self.asking.add(reason, Quorum::owner(), None);
            self.is_class_waived = true;
        }

        let (now, unpayable) = (self.terms.now, |error: OtherCurrency| Stop::refused(error, ""));
        self.terms.add_charges(self.run.lineage().filter_map(|run| run.charge(now)).collect());
        if let Some(token) = &caller.token {
            self.terms.add_charges(token.charges(price, now).map_err(unpayable)?);
        }
        for rule in &ruling.demands {
            self.terms.add_charges(rule.charges(caller.first_agent(), price, now).map_err(unpayable)?);
            self.requirements.extend(rule.require.iter().map(|requirement| (*requirement, rule.label.clone())));
        }
        let nonce = evidence.nonce.as_deref().map(|nonce| check_nonce(nonce, caller, aim, standing)).transpose()?;
        (grounds.price, grounds.nonce) = (price, nonce.as_ref().map(|ticket| ticket.id));
        self.terms.tickets.extend(nonce);
        Ok(())
    }

    fn offer(&self, leg: &Leg, caller: &Caller, call: &Call, aim: &Aim) -> Offer {
        let (allowance, member) = (&self.run.run.ceiling.allowance, leg.member.as_ref());
        if allowance.may_write == Some(false) && may_write(leg, aim) {
            return Err("its run may not write, and the config does not list it as read_only".into());
        }
        let is_unconfined =
            member.and_then(|it| it.mount.server.config.local()).is_some_and(|it| it.launch.sandbox.is_none());
        if is_unconfined && allowance.keeps(Check::Sandbox) {
            return Err("its run keeps the sandbox on, and its server has none".into());
        }
        if let Some(rule) = self.bypassed_rule(leg, caller, aim) {
            return Err(format!("{} restricts it, and is not about the route", rule.label));
        }
        let prices = member.filter(|_| aim.method == Method::CallTool).map(|member| &member.mount.prices);
        let price =
            prices.map_or(Ok(None), |prices| prices.of(&leg.real_name, &aim.arguments)).map_err(|it| it.to_string())?;
        match call.evidence.intent.as_ref().and_then(|intent| intent.max_amount).zip(price) {
            Some((most, price)) if !most.covers(price) => {
                Err(format!("its price, {price}, is beyond the maximum that the intent states"))
            }
            _ => Ok(price),
        }
    }

    /// A rule about a target by its own name must not be got around by way of a route.
    fn bypassed_rule(&self, leg: &Leg, caller: &Caller, aim: &Aim) -> Option<&Rule> {
        let (list, rules, paths) = (aim.method.list(), &self.route.catalog.setup.rules, self.paths());
        self.route.config(list)?;
        let schema = leg.item.as_ref().and_then(|item| item.definition.get("inputSchema"));
        let [of_route, of_leg] = [self.route.subject(list, &aim.name), list.subject(&leg.name).with_schema(schema)]
            .map(|subject| rules.matching(&caller.agents, &subject, &aim.arguments, &paths));
        let restricts = |rule: &&Rule| rule.decision == Decision::Deny || rule.has_demands();
        of_leg
            .into_iter()
            .map(|(rule, _)| rule)
            .filter(restricts)
            .find(|rule| !of_route.iter().any(|(it, _)| std::ptr::eq(*it, *rule)))
    }

    fn none_permitted(&self, evidence: &Evidence) -> Stop {
        let legs = || self.route.legs.iter().zip(&self.offers);
        let wanted = legs().filter(|(leg, _)| evidence.target.as_ref().is_none_or(|target| *target == leg.name));
        match wanted.filter_map(|(leg, offer)| Some((&leg.name, offer.as_ref().err()?))).collect::<Vec<_>>()[..] {
            [] => Stop::invalid(format_args!(
                "its targets are {}",
                legs().map(|(leg, _)| &*leg.name).collect::<Vec<_>>().join(", ")
            )),
            [(_, only)] => Stop::refused(only, ""),
            ref causes => Stop::refused(
                causes.iter().map(|(name, cause)| format!("{name}: {cause}")).collect::<Vec<_>>().join("; "),
                "",
            ),
        }
    }

    /// A preflight is how a nonce is come by, so it needs none.
    pub fn check_requirements(&self, caller: &Caller, evidence: &Evidence, needs_nonce: bool) -> Result<(), Stop> {
        for (requirement, rule) in &self.requirements {
            let is_proven = || caller.token.as_ref().is_some_and(|token| token.is_bound_throughout());
            let (is_met, how) = match requirement {
                Requirement::Proof => (is_proven(), "Use a token whose every link has a holder, with a DPoP proof."),
                Requirement::Nonce => {
                    (evidence.nonce.is_some() || !needs_nonce, "Send a preflight's as `counterfoil/nonce` in `_meta`.")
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

    /// Only the intent's commit settles it. This is so that nobody is asked, or promised, what cannot be paid for.
    pub fn check_affordable(&self, store: &Store) -> Result<(), Stop> {
        for charge in &self.terms.charges {
            charge.against(Some(store.balance(charge, self.terms.now)?), self.terms.now)?;
        }
        Ok(())
    }
}

fn may_write(leg: &Leg, aim: &Aim) -> bool {
    aim.method == Method::CallTool && !leg.is_read_only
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
