//! The list of calls, filtered.

use std::time::Duration;

use anyhow::Result;
use counterfoil_core::content::ContentId;
use counterfoil_core::event::{Action, Event};
use counterfoil_core::receipt::{Entry, Outcome};
use counterfoil_core::rules::{Decision, Globs};
use counterfoil_store::Row;
use jiff::Timestamp;

use super::totals::Totals;
use super::{Context, Log, moment, render};
use crate::cli::word;

const FOLLOW_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Show only this many of the newest; 0 is all
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    limit: usize,
    /// Keep showing calls as they finish
    #[arg(long, short)]
    follow: bool,
    /// Total the tokens of all the calls that match, for each tool and run
    #[arg(long, conflicts_with_all = ["limit", "follow"])]
    tokens: bool,
    /// Only these tools or prompts
    #[arg(long, value_name = "GLOB", value_parser = |glob: &str| Globs::new(vec![glob.into()]))]
    tool: Option<Globs>,
    /// Only calls that were sent to this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only calls in this run
    #[arg(long, value_name = "ID")]
    run: Option<uuid::Uuid>,
    /// Only the steps of the chain of handoffs that this capsule is in
    #[arg(long, value_name = "ID", conflicts_with_all = ["tokens", "tool", "server", "run", "decision", "outcome", "grep"])]
    chain: Option<ContentId>,
    /// Only the steps of handoffs
    #[arg(long, conflicts_with_all = ["tokens", "tool", "server", "run", "decision", "outcome", "grep"])]
    handoffs: bool,
    /// allow, ask or deny
    #[arg(long, value_parser = word::<Decision>)]
    decision: Option<Decision>,
    /// ok, error, cancelled, timeout, unknown or not_run
    #[arg(long, value_parser = word::<Outcome>)]
    outcome: Option<Outcome>,
    /// From this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only calls whose readable arguments hold this text
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
}

pub fn show(context: &Context, log: &Log, mut options: Options) -> Result<()> {
    log.flaw.iter().for_each(|flaw| tracing::warn!("{flaw}"));
    let reader = &log.reader;
    if let Some(capsule) = options.chain {
        (options.chain, options.limit) = (Some(chain_of(capsule, log)?), 0);
    }
    // A damaged entry is shown whatever the filters, as nothing can be said of it.
    let is_wanted = |row: &Row| row.entry().map_or(true, |entry| options.admits(context, row, &entry));
    let (mut start, mut end) = (0, reader.size()?);
    if options.tokens {
        let mut totals = Totals::default();
        for row in reader.scan(0..end) {
            let row = row?;
            if let Some(Entry::Receipt(receipt)) = row.entry().ok().filter(|entry| options.admits(context, &row, entry))
            {
                totals.add(&receipt);
            }
        }
        return Ok(totals.show(context.json)?);
    }
    if let Some(skipped) = options.limit.checked_sub(1) {
        let mut newest_first = reader.scan(0..end).rev().filter(|row| row.as_ref().map_or(true, is_wanted));
        start = newest_first.nth(skipped).transpose()?.map_or(0, |row| row.index);
    }
    loop {
        for row in reader.scan(start..end) {
            let row = row?;
            match row.entry() {
                Ok(entry) if options.admits(context, &row, &entry) => render::in_brief(&row, &entry, context.json)?,
                Ok(_) => {}
                Err(flaw) => tracing::warn!("{flaw}"),
            }
        }
        if !options.follow {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_POLL);
        (start, end) = (end, reader.size()?.max(end));
    }
}

/// From the log alone, as the capsule may have been erased.
fn chain_of(wanted: ContentId, log: &Log) -> Result<ContentId> {
    for row in log.reader.scan(0..log.reader.size()?).rev() {
        if let Ok(Entry::Event(Event { action: Action::Handoff { capsule, chain, .. }, .. })) = row?.entry()
            && [capsule, chain].contains(&wanted)
        {
            return Ok(chain);
        }
    }
    anyhow::bail!("the log has no capsule {wanted}")
}

impl Options {
    fn admits(&self, context: &Context, row: &Row, entry: &Entry) -> bool {
        if self.handoffs || self.chain.is_some() {
            let Entry::Event(Event { action: Action::Handoff { chain, to, .. }, agent, time, .. }) = entry else {
                return false;
            };
            return self.chain.is_none_or(|wanted| wanted == *chain)
                && context.agent.as_ref().is_none_or(|wanted| [agent, to].contains(&wanted))
                && self.is_in_time(*time);
        }
        let Entry::Receipt(receipt) = entry else { return !context.json && !self.filters_calls(context) };
        let intent = &receipt.intent;
        let holds = |text: &String| row.payload.as_ref().is_some_and(|payload| payload.arguments.text().contains(text));
        context.agent.as_ref().is_none_or(|agent| *agent == intent.agent)
            && self.tool.as_ref().is_none_or(|glob| intent.tool.as_ref().is_some_and(|tool| glob.matches(tool)))
            && (self.server.is_none() || self.server == intent.server)
            && (self.run.is_none() || self.run == intent.grounds.run)
            && self.decision.is_none_or(|decision| decision == intent.decision)
            && self.outcome.is_none_or(|outcome| outcome == receipt.outcome)
            && self.is_in_time(intent.time)
            && self.grep.as_ref().is_none_or(holds)
    }

    fn is_in_time(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    fn filters_calls(&self, context: &Context) -> bool {
        let texts = [&context.agent, &self.server, &self.grep].iter().any(|text| text.is_some());
        texts
            || self.tool.is_some()
            || self.run.is_some()
            || self.decision.is_some()
            || self.outcome.is_some()
            || self.since.or(self.until).is_some()
    }
}
