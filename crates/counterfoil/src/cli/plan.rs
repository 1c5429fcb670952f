//! `counterfoil plan`.

use anyhow::Result;
use counterfoil::gateway::Access;
use counterfoil_core::budget::Money;
use counterfoil_core::plan::Manifest;
use counterfoil_core::rules::Decision;
use serde::Deserialize;

use super::call::{Aim, as_exit};
use super::{Context, Exit, output};

#[derive(Deserialize)]
struct Explanation {
    tool: String,
    decision: Decision,
    reason: String,
    advice: Option<String>,
    rules: Vec<Matched>,
    #[serde(default)]
    requires: Vec<String>,
    #[serde(default)]
    candidates: Vec<Weighed>,
    plan_id: Option<String>,
}

#[derive(Deserialize)]
struct Matched {
    rule: String,
    decision: Decision,
    certain: bool,
}

#[derive(Deserialize)]
struct Weighed {
    target: String,
    standing: String,
    why: String,
    cost: Option<Money>,
    manifest: Manifest,
}

pub async fn run(context: &Context, aim: Aim) -> Result<Exit> {
    let (call, digest) = aim.call(false)?;
    let command = async |access: Access| {
        let json = access.explain(call).await.map_err(as_exit)?.to_json();
        let explanation: Explanation = serde_json::from_str(json.text())?;
        if context.json { output::json(json) } else { explanation.lines().into_iter().try_for_each(output::line) }?;
        Ok(if explanation.decision == Decision::Deny { Exit::Refused } else { Exit::Done })
    };
    context.with_access(&aim.credentials, Some(digest), command).await
}

impl Explanation {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{}: {} ({})", self.tool, self.decision, self.reason)];
        lines.extend(
            self.advice.iter().flat_map(|advice| advice.lines()).filter(|line| !line.is_empty()).map(String::from),
        );
        for Matched { rule, decision, certain } in &self.rules {
            lines.push(format!("  {:9} {rule}: {decision}", if *certain { "matches" } else { "may match" }));
        }
        lines.extend(self.requires.iter().map(|requirement| format!("  requires  its {requirement}")));
        for Weighed { target, standing, why, cost, manifest } in &self.candidates {
            let known = [
                Some(if manifest.is_local { "local" } else { "remote" }.into()),
                manifest.region.clone(),
                Some(format!("may see {}", manifest.may_see)),
                cost.map(|cost| cost.to_string()),
                manifest.latency_ms.map(|latency| format!("{latency} ms")),
                manifest.quality.map(|quality| format!("quality {quality}")),
            ];
            lines.push(format!(
                "  {standing:9} {target}: {why} ({})",
                known.into_iter().flatten().collect::<Vec<_>>().join(", ")
            ));
        }
        lines.extend(self.plan_id.iter().map(|id| format!("  plan      {id}")));
        lines
    }
}
