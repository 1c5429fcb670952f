//! `counterfoil token`.

use std::path::PathBuf;

use anyhow::Result;
use counterfoil::config::Limits;
use counterfoil::files::LocalPaths;
use counterfoil::gateway::check_revocations;
use counterfoil::runs::Live;
use counterfoil::state::actor;
use counterfoil::tokens::Wish;
use counterfoil_core::budget::{Budget, Money, Rate};
use counterfoil_core::event::Action;
use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::keys::PublicKey;
use counterfoil_core::period::Period;
use counterfoil_core::rules::{Kind, Scope, Subject};
use counterfoil_core::token::{Bounds, Named, Token, TokenError};
use counterfoil_store::Store;
use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::{Context, Exit, Mistake, globs, key, output};

const UNBOUNDED: Bounds = Bounds { bytes: usize::MAX, links: usize::MAX };

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token for --agent. It only narrows what the rules allow
    Issue(Options),
    /// Print a child of a token, for --agent. It has no more than its parent, and spends from it
    Delegate {
        #[arg(long, env = "COUNTERFOIL_TOKEN", hide_env_values = true)]
        token: String,
        /// The key of the token's holder. With it, no gateway or state folder is needed
        #[arg(long, value_name = "FILE", env = "COUNTERFOIL_KEY")]
        key: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Check a token, and show what each link grants and has left
    Show { token: String },
    /// End a token and all that were delegated from it
    Revoke {
        /// The token, or its id as receipts have it
        token: String,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// The tools that it grants
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    tools: Vec<String>,
    /// The resources that it grants, by URI
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    resources: Vec<String>,
    /// The prompts that it grants
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    prompts: Vec<String>,
    /// Constraints as in a rule, such as '{"path": {"under": "/notes"}}'
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// The models that may use it
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    models: Vec<String>,
    #[arg(long, value_name = "N")]
    max_calls: Option<u64>,
    /// In whole minor units, such as 250USD for $2.50
    #[arg(long, value_name = "MONEY")]
    max_spend: Option<Money>,
    /// Such as 10/min
    #[arg(long)]
    rate: Option<Rate>,
    /// How long it lasts [default: 30d, or as long as its parent]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Period>,
    /// Bind it to this public key, which each use must then prove
    #[arg(long, value_name = "KEY", value_parser = key::public)]
    holder: Option<PublicKey>,
    /// Tie it to this run: its calls are in that, or in a descendant
    #[arg(long, value_name = "ID")]
    run: Option<Uuid>,
    /// It may have no children
    #[arg(long)]
    no_delegate: bool,
}

pub fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Issue(options) => {
            let agent =
                context.agent.as_deref().ok_or(Mistake::Usage("say whose token it is, with --agent NAME".into()))?;
            if [&options.tools, &options.resources, &options.prompts].iter().all(|globs| globs.is_empty()) {
                Err(Mistake::Usage("say what it grants, with --tools, --resources or --prompts".into()))?;
            }
            let (wish, store) = (options.wish(context)?, context.store()?);
            let standing = store.standing()?;
            wish.run.map(|run| Live::load(&store, run)).transpose()?;
            let token = jws::sign(&wish.first_link(agent, standing.key.public().name()), &standing.key);
            Token::read_unverified(&token).map_err(|error| Mistake::Usage(error.to_string()))?;
            output::line(token)?;
        }
        Command::Delegate { token, key, options } => output::line(delegate(context, token.trim(), key, options)?)?,
        Command::Show { token } => show(context, &context.store()?, token.trim())?,
        Command::Revoke { token } => {
            let store = context.store()?;
            let of_text =
                || anyhow::Ok(Token::verify(token.trim(), &store.standing()?.keys, UNBOUNDED).map_err(refused)?.id());
            let id = token.trim().parse::<Uuid>().or_else(|_| of_text())?;
            if id.get_version() != Some(uuid::Version::Custom) {
                Err(Mistake::Usage(format!("{id} is not the id of a token; a receipt has that in its field `token`")))?;
            }
            store.enact(&actor(context.agent()), Action::Revoke { token: id })?;
            output::note(format_args!("Revoked the token {id}, and all that were delegated from it."));
        }
    }
    Ok(Exit::Done)
}

fn delegate(context: &Context, text: &str, key: Option<PathBuf>, options: Options) -> Result<String> {
    let (parent, bounds) = (Token::read_unverified(text).map_err(refused)?, Limits::default().token());
    parent.check_time(Timestamp::now()).map_err(refused)?;
    let is_beyond =
        |tool: &&String| !tool.contains(['*', '?', '[', '{']) && !parent.could_cover(&Subject::new(Kind::Tool, tool));
    for tool in options.tools.iter().filter(is_beyond) {
        tracing::warn!("the parent does not grant {tool}, so neither will the child");
    }
    let child = options.wish(context)?.link_after(parent.last());
    let Some(holder) = parent.holder() else {
        let standing = context.store()?.standing()?;
        let parent = Token::verify(text, &standing.keys, bounds).map_err(refused)?;
        check_revocations(&parent, &standing).map_err(refused)?;
        return Ok(Token::delegate(text, child, &standing.key, bounds).map_err(refused)?);
    };
    let key = key.as_deref().map(key::private).transpose()?.filter(|key| key.public().key() == holder);
    let key = key
        .ok_or_else(|| Mistake::Refused(format!("the token is bound to {holder}; give that key's file with --key")))?;
    Ok(Token::delegate(text, child, &key, bounds).map_err(refused)?)
}

fn show(context: &Context, store: &Store, text: &str) -> Result<()> {
    let (standing, now) = (store.standing()?, Timestamp::now());
    let token = Token::verify(text, &standing.keys, UNBOUNDED).map_err(refused)?;
    let mut described = Vec::new();
    for named @ Named { id, link, .. } in token.links() {
        let charges = named.charges(link.budget.money.map(|money| Money { amount: 1, ..money }), now)?;
        let left = |charge: &counterfoil_core::terms::Charge| {
            anyhow::Ok((charge.name.clone(), charge.limit.saturating_sub(store.balance(charge, now)?.spent)))
        };
        let left: Vec<_> = charges.iter().map(left).collect::<Result<_>>()?;
        let budgets: Vec<_> = left.iter().map(|(budget, left)| json!({"budget": budget, "left": left})).collect();
        described.push(json!({"id": id, "claims": link, "budgets": budgets, "revoked": standing.has_ended(*id)}));
        let lines = [format!("Token {id} for {}, until {}", link.agent, link.expires)].into_iter();
        let facts = (link.grants.iter().map(|grant| format!("grants {}", grant.describe())))
            .chain(link.models.iter().map(|models| format!("for models that match {models}")))
            .chain(link.holder().map(|key| format!("bound to {key}")))
            .chain(link.run.map(|run| format!("tied to the run {run}")))
            .chain(left.iter().map(|(budget, left)| format!("{left} left of {budget}")))
            .chain((!link.may_delegate).then(|| "may not be delegated".into()))
            .chain(standing.has_ended(*id).then(|| "revoked".into()));
        lines.chain(facts.map(|fact| format!("  {fact}"))).filter(|_| !context.json).try_for_each(output::line)?;
    }
    if context.json {
        output::json(
            json!({"id": token.id(), "agent": token.last().agent, "expires": token.expires(), "links": described}),
        )?;
    }
    Ok(token.check_time(now).and(check_revocations(&token, &standing)).map_err(refused)?)
}

impl Options {
    fn wish(self, context: &Context) -> Result<Wish> {
        let usage = |error: &dyn std::fmt::Display| Mistake::Usage(error.to_string());
        let args =
            Json::parse(self.args.unwrap_or("{}".into())).map_err(|error| usage(&format_args!("--args is {error}")))?;
        args.check_strict(8).map_err(|error| usage(&error))?;
        let args = serde_json::from_str(args.text()).map_err(|error| usage(&format_args!("--args: {error}")))?;
        let mut scope =
            Scope { tools: globs(self.tools)?, resources: globs(self.resources)?, prompts: globs(self.prompts)?, args };
        scope.fix_folders(&LocalPaths::new(Some(&std::env::current_dir()?))).map_err(|error| usage(&error))?;
        Ok(Wish {
            agent: context.agent.clone(),
            grants: Some(vec![scope]),
            ttl: self.ttl,
            holder: self.holder,
            run: self.run,
            models: globs(self.models)?,
            budget: Budget { calls: self.max_calls, money: self.max_spend, per: None, rate: self.rate },
            delegate: Some(!self.no_delegate),
        })
    }
}

fn refused(error: TokenError) -> Mistake {
    Mistake::Refused(error.to_string())
}
