//! The rules that keep each client to what it had: no less, and no more.

use anyhow::Result;
use counterfoil_core::names;
use counterfoil_core::rules::{Decision, Kind, Subject};

use super::draft::{Draft, Rule};
use super::trial::Offer;
use super::{Places, Plan, Server, Source};

const OTHERS: &str = "These may change things, and are allowed as they were before. To stop them, write \"deny\".";
const UNSORTED: &str = "Allowed as it was before. To narrow it, name the tools that you want.";
const RESOURCES: &str = "The resources of this client's servers.";
const HIDDEN: &str = "What this client did not have before. Take a line's entry out to let it in.";

/// Writes what a server that has started needs, for the clients that had it.
pub fn admit(draft: &mut Draft, plan: &Plan, server: &Server, offer: &Offer) -> Result<()> {
    let prefix = String::from(draft.prefix_of(&server.name));
    let listed = |tool: &String| names::listed(&server.name, &prefix, tool, &[&prefix]);
    let all = [names::natural(&prefix, "*")];
    let (reads, others): (Vec<_>, Vec<_>) = offer.tools.iter().partition(|tool| server.read_only().contains(tool));
    let [reads, others] = [reads, others].map(|tools| tools.into_iter().map(listed).collect::<Vec<_>>());
    let prompts = if offer.has_prompts && !prefix.is_empty() { all.as_slice() } else { &[] };

    let about_reads = match server.profile.and_then(|profile| profile.path.as_ref()) {
        Some(argument) => format!(
            "These only read. To keep the server to one folder, add a line like this here, and tighten the next rule:\n\
             #   args.{argument}.under = \"~/notes\""
        ),
        None => "These only read.".into(),
    };
    let allow = |name: &str, comment, agents| Rule {
        name: format!("{}: {name}", server.name),
        comment,
        agents,
        decision: "allow",
    };
    // The two lists do not overlap, so that either can be tightened by itself.
    if server.is_new && reads.is_empty() {
        draft.extend_rule(&allow("all tools", UNSORTED, &[]), &[("tools", &all)])?;
    } else if server.is_new {
        draft.extend_rule(&allow("reads", &about_reads, &[]), &[("tools", &reads)])?;
        draft.extend_rule(&allow("other tools", OTHERS, &[]), &[("tools", &others)])?;
    }
    if server.is_new {
        draft.extend_rule(&allow("prompts", "Allowed as they were before.", &[]), &[("prompts", prompts)])?;
    }
    for (member, source) in server.members.iter().filter_map(|it| Some((it, plan.sources.get(it.source)?))) {
        let agents = std::slice::from_ref(&source.agent);
        let tools = [&reads[..], &others].concat();
        draft.trim_rule(&hidden(agents).name, &all.concat())?;
        // Rules that the user wrote for the server stand. Without any, the client would lose it.
        if !server.is_new && !allows_any(draft, source, &tools, plan.places)? {
            let rule = Rule { agents, ..allow(&format!("for {}", source.agent), UNSORTED, &[]) };
            draft.extend_rule(&rule, &[("tools", &tools), ("prompts", prompts)])?;
        }
        let unwanted: Vec<_> = offer.tools.iter().filter(|tool| member.filter.hides(tool)).map(listed).collect();
        draft.extend_rule(&hidden(agents), &[("tools", &unwanted)])?;
        // A URI does not say which server it is from, so these are allowed by client.
        let name = format!("{}: resources", source.agent);
        draft.extend_rule(
            &Rule { name, comment: RESOURCES, agents, decision: "allow" },
            &[("resources", &offer.resources)],
        )?;
    }
    Ok(())
}

/// Keeps from each client the servers that it did not have.
pub fn separate(draft: &mut Draft, plan: &Plan) -> Result<()> {
    let switching = plan.switching().map(|(_, source)| source);
    let pointed = plan.sources.iter().filter(|source| source.has_gateway());
    // `local` is also the user at the command line.
    for agent in switching.chain(pointed).map(|it| &it.agent).chain(&plan.earlier_agents).filter(|it| *it != "local") {
        let index = plan.sources.iter().position(|source| source.agent == *agent);
        let had = |name: &str| index.is_some_and(|it| plan.members_of(it).any(|(server, _)| server.name == name));
        let is_first_time = plan.switching().any(|(_, source)| source.agent == *agent && !source.has_gateway());
        let old = draft.servers.iter().filter(|_| is_first_time).map(|server| server.name.as_str());
        let new = plan.servers.iter().filter(|server| server.is_new).map(|server| server.name.as_str());
        let prefixes = old.chain(new).filter(|name| !had(name)).map(|name| draft.prefix_of(name));
        let globs: Vec<_> = prefixes.filter(|it| !it.is_empty()).map(|prefix| names::natural(prefix, "*")).collect();
        draft.extend_rule(&hidden(std::slice::from_ref(agent)), &[("tools", &globs), ("prompts", &globs)])?;
    }
    Ok(())
}

fn hidden(agents: &[String]) -> Rule<'_> {
    Rule { name: format!("not for {}", agents.concat()), comment: HIDDEN, agents, decision: "deny" }
}

fn allows_any(draft: &Draft, source: &Source, tools: &[String], places: &Places) -> Result<bool> {
    let rules = draft.config(places)?.rules;
    Ok(tools.iter().any(|tool| {
        rules.best_case(std::slice::from_ref(&source.agent), &Subject::new(Kind::Tool, tool)) == Decision::Allow
    }))
}
