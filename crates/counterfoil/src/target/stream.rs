//! Output that a target sends in pieces: relayed as it arrives, hashed as it passes, and gathered for the result.

use counterfoil_core::json::{Json, Object};
use indexmap::IndexMap;

use super::{Failure, Invocation};
use crate::mcp::{self, Oversized, meta};

#[derive(Default)]
pub struct Stream {
    /// Each part with whether it goes on from the one before.
    outputs: IndexMap<String, Vec<(Json, bool)>>,
    bytes: usize,
    steps: u64,
}

impl Invocation<'_> {
    /// Sends more text ahead of the result.
    pub async fn emit(&self, text: &str) -> Result<(), Failure> {
        self.emit_parts("", vec![mcp::text_part(text)], true).await
    }

    /// Sends parts of MCP content, which are appended to the output of this name, or else replace it.
    pub async fn emit_parts(&self, output: &str, parts: Vec<Json>, appends: bool) -> Result<(), Failure> {
        let (limit, trail) = (self.connection.limits().message_bytes, self.origin.trail.as_ref());
        for (place, part) in parts.into_iter().enumerate() {
            let part = self.connection.masks().json(part);
            {
                let stream = &mut *self.stream.lock();
                stream.bytes += output.len() + part.text().len();
                if stream.bytes > limit {
                    return Err(Failure::Lost(Oversized::cause(limit)));
                }
                let gathered = stream.outputs.entry(output.into()).or_default();
                if place == 0 && !appends {
                    gathered.clear();
                }
                gathered.push((part.clone(), place == 0));
            }
            trail.inspect(|trail| trail.note_chunk(&part));
            let notice = Object::default()
                .with_some("message", part.get("text"))
                .with("_meta", Object::default().with(meta::CHUNK, part));
            self.notify(Some(notice).filter(|_| trail.is_some_and(|trail| trail.flow().is_relayed))).await;
        }
        Ok(())
    }

    /// Says that the call is getting on, which keeps it from timing out.
    pub async fn report(&self, message: &str) {
        self.notify(Some(Object::default().with("message", &*self.connection.masks().text(message)))).await;
    }

    async fn notify(&self, notice: Option<Object>) {
        let caller = self.connection.requests.lock().note_progress(self.id);
        if let Some((notice, token)) = notice.zip(caller.and_then(|caller| caller.progress_token)) {
            self.stream.lock().steps += 1;
            let notice = notice.with(meta::PROGRESS, token).with("progress", Json::of(&self.stream.lock().steps));
            self.origin.client.notify("notifications/progress", notice).await;
        }
    }

    pub(super) fn with_streamed(&self, result: Json) -> Json {
        let chunks: Vec<_> = std::mem::take(&mut self.stream.lock().outputs).into_values().collect();
        let Some(trail) = self.origin.trail.as_ref().filter(|_| !chunks.is_empty()) else { return result };
        trail.note_end_of_stream();
        let mut result = result.as_object().unwrap_or_default();
        let mut content: Vec<_> = match trail.flow().keeps_chunks {
            true => chunks.into_iter().flatten().map(|(part, _)| part).collect(),
            false => chunks.iter().flat_map(|output| joined(output)).collect(),
        };
        if trail.flow().keeps_chunks {
            result.edit("_meta", |meta| meta.set(meta::CHUNKS, Json::of(&content.len())));
        }
        content.extend(result.list("content"));
        result.with("content", Json::array(&content)).into()
    }
}

/// A model should not have to read a word to a part.
fn joined(output: &[(Json, bool)]) -> impl Iterator<Item = Json> {
    let text = |part: &Json| part.get("text").filter(Json::is_string);
    let runs = output.chunk_by(move |(before, _), (part, goes_on)| *goes_on && text(before).and(text(part)).is_some());
    runs.map(move |run| match run {
        [(only, _)] => only.clone(),
        _ => mcp::text_part(
            &run.iter()
                .filter_map(|(part, _)| text(part))
                .map(|it| it.str_start(usize::MAX).into_owned())
                .collect::<String>(),
        ),
    })
}
