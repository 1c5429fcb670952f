//! `log --tokens`: how much of models' context each tool and run has taken.

use std::collections::BTreeMap;
use std::io;

use bytesize::ByteSize;
use counterfoil::context::tokenizer;
use counterfoil_core::json::Json;
use counterfoil_core::receipt::{Outcome, Receipt};
use counterfoil_core::text::clip;
use serde::Serialize;

use crate::cli::output;

/// By "tool" or "run", and then by which.
#[derive(Default)]
pub struct Totals(BTreeMap<&'static str, BTreeMap<String, Total>>);

#[derive(Default, Serialize)]
struct Total {
    calls: u64,
    delivered: u64,
    left_out_estimate: u64,
    /// Those with no budget.
    uncounted_calls: u64,
    uncounted_bytes: u64,
}

impl Totals {
    pub fn add(&mut self, Receipt { intent, outcome, tokens, bytes, .. }: &Receipt) {
        let Some(tool) = intent.tool.as_ref().filter(|_| *outcome != Outcome::NotRun) else { return };
        for (kind, name) in [("tool", Some(tool.clone())), ("run", intent.grounds.run.map(String::from))] {
            let total = self.0.entry(kind).or_default().entry(name.unwrap_or_default()).or_default();
            total.calls += 1;
            match tokens {
                Some(tokens) => {
                    total.delivered += tokens.delivered;
                    total.left_out_estimate += tokens.left_out_estimate;
                }
                None => {
                    total.uncounted_calls += 1;
                    total.uncounted_bytes += bytes.unwrap_or_default();
                }
            }
        }
    }

    pub fn show(&self, as_json: bool) -> io::Result<()> {
        for (kind, totals) in self.0.iter().rev() {
            if !as_json {
                let delivered = format!("{} tokens", tokenizer::NAME);
                output::line(format_args!(
                    "{kind:40} {:>7} {delivered:>13} {:>14}  with no budget",
                    "calls", "left out"
                ))?;
            }
            for (name, total) in totals {
                if as_json {
                    let fields = Json::of(total).as_object().unwrap_or_default();
                    output::json(fields.with(kind, name.as_str()).with("tokenizer", tokenizer::NAME))?;
                } else {
                    output::line(format!("{:40} {total}", clip(name, 64)).trim_end())?;
                }
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Total {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let left_out =
            if self.left_out_estimate == 0 { "0".into() } else { format!("about {}", self.left_out_estimate) };
        write!(out, "{:>7} {:>13} {left_out:>14}  ", self.calls, self.delivered)?;
        match self.uncounted_calls {
            0 => Ok(()),
            calls => write!(out, "{} in {calls}", ByteSize(self.uncounted_bytes).display().si()),
        }
    }
}
