//! The `drive` subcommand: a closed loop of tool calls, and its report.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::value_parser;
use serde_json::json;

use crate::endpoint::{self, Endpoint};
use crate::latencies::{Latencies, tenths};
use crate::{Result, session::Session, usage};

const FILLER: &str = "the quick brown fox jumps over the lazy dog ";

#[derive(clap::Args)]
pub struct Options {
    /// The tool's name, or the end of it.
    #[arg(long, default_value = "echo")]
    tool: String,
    /// Measured calls, across all workers.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    calls: u64,
    /// Calls in flight at once.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    concurrency: u64,
    /// Length of each call's text (at least enough to number it).
    #[arg(long, default_value_t = 256)]
    bytes: usize,
    /// Unmeasured calls made first [default: a tenth of --calls].
    #[arg(long)]
    warmup: Option<u64>,
    /// Start no more calls after this long. The warm-up gets a quarter as much.
    #[arg(long, default_value = "60", value_parser = crate::seconds)]
    max_seconds: Duration,
    /// Report this process's CPU time and peak memory [default: COMMAND's].
    #[arg(long)]
    pid: Option<u32>,
    #[command(flatten)]
    endpoint: endpoint::Options,
}

/// The calls of one phase, which its workers take in turn.
struct Phase {
    tool: String,
    filler: String,
    name: &'static str,
    next: AtomicU64,
    calls: u64,
    started: Instant,
    limit: Duration,
}

pub async fn run(options: Options) -> Result<()> {
    let started = Instant::now();
    let mut endpoint = Endpoint::start(options.endpoint)?;
    let pid = options.pid.or_else(|| endpoint.child_pid());

    let mut first = endpoint.open().await?;
    let tool = first.find_tool(&options.tool).await?;
    let startup = started.elapsed();
    let mut sessions = vec![first];
    for _ in 1..options.concurrency {
        sessions.push(endpoint.open().await?);
    }

    let phase = |name, calls, limit| Phase {
        tool: tool.clone(),
        filler: FILLER.chars().cycle().take(options.bytes).collect(),
        name,
        next: AtomicU64::new(0),
        calls,
        started: Instant::now(),
        limit,
    };
    let limit = options.max_seconds;
    let warmup = phase("warm", options.warmup.unwrap_or(options.calls / 10), limit / 4);
    let warmup = perform(warmup, &mut sessions).await?;
    let measured = phase("call", options.calls, limit);
    let (cpu_before, started) = (pid.and_then(usage::cpu_us), Instant::now());
    let outcomes = perform(measured, &mut sessions).await?;
    let (elapsed, cpu_after) = (started.elapsed(), pid.and_then(usage::cpu_us));

    let errors: Vec<_> = warmup.iter().chain(&outcomes).filter_map(|call| call.as_ref().err()).collect();
    let latencies: Latencies = outcomes.iter().flatten().copied().collect();
    let cpu = cpu_before.zip(cpu_after).map(|(before, after)| after.saturating_sub(before));
    let report = json!({
        "calls": outcomes.len(),
        "warmup_calls": warmup.len(),
        "errors": errors.len(),
        "calls_per_s": tenths(latencies.count() as f64 / elapsed.as_secs_f64()),
        "p50_us": latencies.percentile_us(50),
        "p99_us": latencies.percentile_us(99),
        "startup_ms": tenths(startup.as_secs_f64() * 1e3),
        "cpu_us_per_call": cpu.map(|us| tenths(us as f64 / outcomes.len() as f64)),
        "peak_rss_kib": pid.and_then(usage::peak_rss_kib),
    });
    println!("{report}");

    let closed = endpoint.close(sessions).await;
    match errors.first() {
        Some(error) => Err(format!("{} calls failed, for example: {error}", errors.len()).into()),
        None => closed,
    }
}

/// Runs a phase with one worker per session, and returns each call's latency or error.
async fn perform(phase: Phase, sessions: &mut Vec<Session>) -> Result<Vec<Result<Duration>>> {
    let phase = Arc::new(phase);
    let workers: Vec<_> = sessions.drain(..).map(|session| tokio::spawn(work(phase.clone(), session))).collect();
    let mut all = Vec::new();
    for worker in workers {
        let (session, outcomes) = worker.await?;
        sessions.push(session);
        all.extend(outcomes);
    }
    Ok(all)
}

async fn work(phase: Arc<Phase>, mut session: Session) -> (Session, Vec<Result<Duration>>) {
    let mut outcomes = Vec::new();
    loop {
        let number = phase.next.fetch_add(1, Ordering::Relaxed);
        if number >= phase.calls || phase.started.elapsed() >= phase.limit {
            return (session, outcomes);
        }
        let mut text = format!("{} {number} ", phase.name);
        text.push_str(phase.filler.get(text.len()..).unwrap_or_default());
        let started = Instant::now();
        let outcome = session.call(&phase.tool, &text).await;
        outcomes.push(outcome.map(|()| started.elapsed()));
    }
}
