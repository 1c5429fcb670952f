//! The `flush` subcommand: the least that one durable write costs on a disk.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::value_parser;
use serde_json::json;

use crate::{Result, latencies::Latencies};

const PAGE: [u8; 4096] = [b'x'; 4096];

#[derive(clap::Args)]
pub struct Options {
    /// A folder on the disk to measure.
    folder: PathBuf,
    /// Measured flushes.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(1..=100_000))]
    flushes: u32,
}

pub fn run(options: &Options) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(&options.folder)?;
    let file = file.as_file_mut();
    // Growing a file also flushes its metadata, which a log that reuses its blocks does not pay for.
    for _ in 0..options.flushes {
        file.write_all(&PAGE)?;
    }
    file.sync_all()?;
    file.rewind()?;

    let latencies: Latencies = (0..options.flushes).map(|_| flush_page(file)).collect::<io::Result<_>>()?;
    let report = json!({
        "flushes": latencies.count(),
        "p50_us": latencies.percentile_us(50),
        "p99_us": latencies.percentile_us(99),
    });
    println!("{report}");
    Ok(())
}

fn flush_page(file: &mut File) -> io::Result<Duration> {
    let started = Instant::now();
    file.write_all(&PAGE)?;
    file.sync_data()?;
    Ok(started.elapsed())
}
