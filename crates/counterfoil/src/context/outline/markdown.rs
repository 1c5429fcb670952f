//! The headings of a Markdown file, each with its section.

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::Heading;

pub fn headings(text: &str) -> Vec<Heading> {
    let (mut headings, mut open) = (Vec::<Heading>::new(), Vec::new());
    for (event, span) in Parser::new_ext(text, Options::ENABLE_YAML_STYLE_METADATA_BLOCKS).into_offset_iter() {
        let Event::Start(Tag::Heading { level, .. }) = event else { continue };
        while let Some((_, ended)) = open.pop_if(|(outer, _)| *outer >= level) {
            headings.get_mut::<usize>(ended).into_iter().for_each(|ended| ended.bytes.end = span.start);
        }
        let title =
            text.get(span.clone()).and_then(|it| it.lines().next()).unwrap_or_default().trim_start_matches(['#', ' ']);
        open.push((level, headings.len()));
        headings.push(Heading {
            depth: 0,
            bytes: span.start..text.len(),
            label: format!("{} {title}", "#".repeat(level as usize)),
        });
    }
    headings
}
