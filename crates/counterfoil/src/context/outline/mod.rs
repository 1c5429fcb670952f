//! What a file is made of, with the lines that each thing takes.

mod code;
mod markdown;
mod shape;

use std::ops::Range;
use std::path::Path;

use counterfoil_core::text::clip;

use self::code::Language;

/// A syntax tree takes some thirty times the memory of its source, and at worst three hundred.
const MAX_BYTES: usize = 1 << 20;
const MAX_JSON_BYTES: usize = 4 << 20;
const MAX_LABEL: usize = 200;

struct Heading {
    depth: usize,
    bytes: Range<usize>,
    label: String,
}

/// The kind of file goes by its extension.
pub fn outline(path: &Path, text: &str) -> Result<String, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let limit = if extension.starts_with("json") { MAX_JSON_BYTES } else { MAX_BYTES };
    if text.len() > limit {
        return Err(format!("it is too long to outline, at more than {} MiB; read a range of `lines`", limit >> 20));
    }
    let headings = match &*extension {
        "md" | "markdown" | "mdx" => markdown::headings(text),
        "json" | "jsonc" => shape::headings(text)?,
        "rs" => code::headings(Language::Rust, text)?,
        "py" | "pyi" => code::headings(Language::Python, text)?,
        "ts" | "mts" | "cts" => code::headings(Language::TypeScript, text)?,
        "tsx" | "js" | "jsx" | "mjs" | "cjs" => code::headings(Language::Tsx, text)?,
        "go" => code::headings(Language::Go, text)?,
        _ => return Err(
            "only Markdown, JSON, Rust, Python, TypeScript, JavaScript and Go have outlines; read a range of `lines`"
                .into(),
        ),
    };
    let breaks: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let line_of = |at: usize| breaks.partition_point(|end| *end < at) + 1;
    let mut outline = format!("{} lines\n", text.lines().count());
    for Heading { depth, bytes, label } in headings {
        let (first, last) = (line_of(bytes.start), line_of(bytes.end.saturating_sub(1)));
        let lines = if last > first { format!("{first}-{last}") } else { first.to_string() };
        let label = clip(&label, 4 * MAX_LABEL).split_whitespace().collect::<Vec<_>>().join(" ");
        outline += &format!("{lines} {}{}\n", "  ".repeat(depth.min(8)), clip(&label, MAX_LABEL));
    }
    Ok(outline)
}
