//! Measures what budgets, outlines and tool search save. See `docs/benchmarks.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use counterfoil::context::{Index, fit, outline, tokenizer};
use counterfoil::{files, mcp};
use counterfoil_core::json::{Json, Object};
use serde_json::json;

const RESULT_BYTES: usize = 10_000_000;
const ROUNDS: usize = 15;

#[derive(Parser)]
enum Command {
    /// The time to cut 10 MB that is made from this text
    Cut { text: PathBuf },
    /// The tokens of outlines over those of their sources, for all files beneath these folders
    Outlines { folders: Vec<PathBuf> },
    /// How often search finds the right tool
    Search {
        /// What `tools --json` printed
        tools: PathBuf,
        /// Lines of a query, a tab, and the right tool
        queries: PathBuf,
        #[arg(long)]
        show_misses: bool,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Cut { text } => cut(&files::read_text(&text)?),
        Command::Outlines { folders } => outlines(&folders),
        Command::Search { tools, queries, show_misses } => search(&tools, &files::read_text(&queries)?, show_misses),
    }
}

fn cut(sample: &str) -> Result<()> {
    let text = sample.repeat(RESULT_BYTES.div_ceil(sample.len()));
    let text = tokenizer::start_of(&text, RESULT_BYTES);
    let mut length = 0;
    let rows = text.lines().enumerate().map(|(id, line)| json!({"id": id, "text": line})).take_while(|row| {
        length += row.to_string().len();
        length < RESULT_BYTES
    });
    let rows = Json::from(json!({"rows": rows.collect::<Vec<_>>()}));
    let structured = Object::default().with("content", json!([])).with("structuredContent", rows.clone());
    let schema = json!({"type": "object", "required": ["rows"]}).into();
    let results =
        [("text", mcp::text_result(text)), ("JSON as text", mcp::text_result(rows.text())), ("structured", structured)];
    for (kind, result) in results {
        for tokens in [2000, 25_000] {
            let budget = tokens.try_into()?;
            let time = |_| {
                let started = Instant::now();
                std::hint::black_box(fit(result.clone(), Some(&schema), budget));
                started.elapsed()
            };
            let mut times: Vec<_> = (0..ROUNDS).map(time).collect();
            println!("{kind} to {tokens} tokens: {:.1?}", times.select_nth_unstable(ROUNDS / 2).1);
        }
    }
    Ok(())
}

fn outlines(folders: &[PathBuf]) -> Result<()> {
    let (mut ahead, mut kinds) = (folders.to_vec(), BTreeMap::<_, Vec<_>>::new());
    while let Some(path) = ahead.pop() {
        if path.is_dir() {
            ahead.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()).filter(|path| !path.is_symlink()));
        } else if let Ok(text) = files::read_text(&path)
            && let Ok(outline) = outline(&path, &text)
        {
            let kind = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            kinds.entry(kind).or_default().push([tokenizer::count(&outline), tokenizer::count(&text).max(1)]);
        }
    }
    for (kind, files) in kinds {
        let (outlines, sources) = files.iter().fold((0, 0), |sum, [outline, source]| (sum.0 + outline, sum.1 + source));
        let mut shares: Vec<_> = files.iter().map(|[outline, source]| 100 * outline / source).collect();
        let (share, median) = (100.0 * outlines as f64 / sources as f64, shares.select_nth_unstable(files.len() / 2).1);
        println!("{kind}: {} files, {sources} tokens, {share:.1}% in all, {median}% for the median file", files.len());
    }
    Ok(())
}

fn search(tools: &Path, queries: &str, show_misses: bool) -> Result<()> {
    let tools: Vec<_> =
        files::read_text(tools)?.lines().map(|line| Json::parse(line.to_owned())).collect::<Result<_, _>>()?;
    let (index, mut places) = (Index::new(tools.iter())?, Vec::new());
    for (query, right) in queries.lines().filter_map(|line| line.split_once('\t')) {
        let is_right = |place: &usize| tools.get(*place).and_then(|tool| tool.get("name")) == Some(right.into());
        let place = index.rank(query)?.iter().position(is_right).unwrap_or(usize::MAX);
        if show_misses && place >= 5 {
            println!("missed {right}: {query}");
        }
        places.push(place);
    }
    let within = |top| places.iter().filter(|place| **place < top).count();
    println!("of {} queries, {} have it first and {} in the top five", places.len(), within(1), within(5));
    println!("the list has {} tokens", tokenizer::count(Json::array(&tools).text()));
    Ok(())
}
