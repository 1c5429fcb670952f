//! `counterfoil token`.

use std::time::Duration;

use anyhow::Result;
use counterfoil::config::parse_duration;
use counterfoil::state::new_id;
use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::rules::{Globs, Kind};
use counterfoil_core::token::Token;
use jiff::{Timestamp, TimestampRound, Unit};

use super::{Context, Exit, Mistake, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token for --agent. It only narrows what the rules allow
    #[command(group = clap::ArgGroup::new("grants").required(true).multiple(true))]
    Issue {
        /// The tools that it grants
        #[arg(long, value_name = "GLOB", num_args = 1.., group = "grants")]
        tools: Vec<String>,
        /// The resources that it grants, by URI
        #[arg(long, value_name = "GLOB", num_args = 1.., group = "grants")]
        resources: Vec<String>,
        /// The prompts that it grants
        #[arg(long, value_name = "GLOB", num_args = 1.., group = "grants")]
        prompts: Vec<String>,
        /// How long it lasts
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
        ttl: Duration,
    },
    /// Check a token, and show what it grants
    Show { token: String },
}

pub fn run(context: &Context, command: Command) -> Result<Exit> {
    let (state, now) = (context.state()?, Timestamp::now());
    match command {
        Command::Issue { tools, resources, prompts, ttl } => {
            let agent =
                context.agent.clone().ok_or(Mistake::Usage("say whose token it is, with --agent NAME".into()))?;
            let globs = |patterns| Globs::new(patterns).map_err(|error| Mistake::Usage(error.to_string()));
            let whole_second = TimestampRound::new().smallest(Unit::Second).mode(jiff::RoundMode::Ceil);
            let (tools, resources, prompts) = (globs(tools)?, globs(resources)?, globs(prompts)?);
            let expires = now.checked_add(ttl)?.round(whole_second)?;
            output::line(jws::sign(
                &Token { id: new_id(now), agent, expires, tools, resources, prompts },
                state.key(),
            ))?;
        }
        Command::Show { token } => {
            let refused = |error: counterfoil_core::token::TokenError| Mistake::Refused(error.to_string());
            let token = Token::verify(token.trim(), state.key().public(), usize::MAX).map_err(refused)?;
            if context.json {
                output::json(Json::of(&token))?;
            } else {
                output::line(format_args!("Token {} for {}, until {}", token.id, token.agent, token.expires))?;
                for kind in [Kind::Tool, Kind::Resource, Kind::Prompt] {
                    let grants = token.grants(kind).patterns().join(" ");
                    output::line(format_args!("  {kind}s: {}", if grants.is_empty() { "none" } else { &grants }))?;
                }
            }
            token.check_time(now).map_err(refused)?;
        }
    }
    Ok(Exit::Done)
}
