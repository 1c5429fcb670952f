//! The `list` subcommand: times a warm, complete `tools/list`.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use clap::value_parser;
use serde_json::json;

use crate::endpoint::{self, Endpoint};
use crate::session::{Listing, Session};
use crate::{Result, latencies::Latencies};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// How many tools every list must hold.
    #[arg(long, value_name = "N")]
    expect_tools: usize,
    /// Measured lists.
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(1..))]
    lists: u64,
    /// Wait this long for the first complete list, as a gateway's servers may still be starting.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = crate::seconds)]
    ready_within: Duration,
    #[command(flatten)]
    endpoint: endpoint::Options,
}

pub async fn run(options: Options) -> Result<()> {
    let mut endpoint = Endpoint::start(options.endpoint)?;
    let mut session = endpoint.open().await?;
    warm_up(&mut session, options.expect_tools, options.ready_within).await?;

    let mut waits = Vec::new();
    for _ in 0..options.lists {
        let listing = session.list_tools().await?;
        check(&listing, options.expect_tools)?;
        waits.push(listing.waited);
    }
    let latencies = Latencies::from_iter(waits);
    let report = json!({
        "lists": latencies.count(),
        "tools": options.expect_tools,
        "p50_us": latencies.percentile_us(50),
    });
    println!("{report}");
    endpoint.close([session]).await
}

async fn warm_up(session: &mut Session, expected: usize, limit: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        let listing = session.list_tools().await?;
        if listing.names.len() >= expected || started.elapsed() >= limit {
            return check(&listing, expected);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn check(listing: &Listing, expected: usize) -> Result<()> {
    let (listed, distinct) = (listing.names.len(), listing.names.iter().collect::<HashSet<_>>().len());
    if listed != expected || distinct != expected {
        return Err(format!("expected {expected} tools, got {listed} with {distinct} distinct names").into());
    }
    Ok(())
}
