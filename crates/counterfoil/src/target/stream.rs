//! Output that a target sends in pieces: relayed as it arrives, hashed as it passes, and gathered for the result.

use counterfoil_core::json::{Json, Object};
use indexmap::IndexMap;

use super::{Failure, Invocation};
use crate::mcp::{self, Oversized, meta};
use crate::secrets::Masks;

#[derive(Default)]
pub struct Stream {
    /// Each part with whether it goes on from the one before.
    outputs: IndexMap<String, Vec<(Json, bool)>>,
    /// Text that may end in the start of a secret, until what follows shows whether it does.
    held: Vec<Chunk>,
    bytes: usize,
    steps: u64,
}

struct Chunk {
    output: String,
    part: Json,
    appends: bool,
    /// It is the first part of its update.
    leads: bool,
}

impl Stream {
    /// Returns the chunks that may now be sent.
    fn screen(&mut self, chunk: Chunk, masks: &Masks) -> Vec<Chunk> {
        let text = |chunk: &Chunk| chunk.part.get("text").map(|text| text.str_start(usize::MAX).into_owned());
        if masks.is_empty() {
            return vec![chunk];
        }
        let goes_on = chunk.appends
            && chunk.leads
            && self.held.iter().all(|it| it.output == chunk.output)
            && text(&chunk).is_some();
        let mut free = if goes_on { Vec::new() } else { std::mem::take(&mut self.held) };
        self.held.push(Chunk { part: masks.json(chunk.part), ..chunk });
        let whole: String = self.held.iter().filter_map(text).collect();
        let masked = masks.text(&whole);
        if masked != whole {
            self.held.truncate(1);
            self.held.iter_mut().for_each(|first| first.part = mcp::text_part(&masked));
        }
        let mut safe = masked.len() - masks.unfinished(&masked);
        let is_safe =
            |chunk: &&Chunk| safe.checked_sub(text(chunk).map_or(0, |it| it.len())).map(|left| safe = left).is_some();
        let count = self.held.iter().take_while(is_safe).count();
        free.extend(self.held.drain(..count));
        free
    }
}

impl Invocation<'_> {
    /// Sends more text ahead of the result.
    pub async fn emit(&self, text: &str) -> Result<(), Failure> {
        self.emit_parts("", vec![mcp::text_part(text)], true).await
    }

    /// Sends parts of MCP content, which are appended to the output of this name, or else replace it.
    pub async fn emit_parts(&self, output: &str, parts: Vec<Json>, appends: bool) -> Result<(), Failure> {
        let limit = self.connection.limits().message_bytes;
        for (place, part) in parts.into_iter().enumerate() {
            let free = {
                let stream = &mut *self.stream.lock();
                stream.bytes += output.len() + part.text().len();
                if stream.bytes > limit {
                    return Err(Failure::Lost(Oversized::cause(limit)));
                }
                stream.screen(
                    Chunk { output: output.into(), part, appends: appends || place > 0, leads: place == 0 },
                    self.connection.masks(),
                )
            };
            self.pass(free).await;
        }
        Ok(())
    }

    async fn pass(&self, chunks: Vec<Chunk>) {
        let trail = self.origin.trail.as_ref();
        for Chunk { output, part, appends, leads } in chunks {
            {
                let stream = &mut *self.stream.lock();
                let gathered = stream.outputs.entry(output).or_default();
                gathered.truncate(if appends { usize::MAX } else { 0 });
                gathered.push((part.clone(), leads));
            }
            trail.inspect(|trail| trail.note_chunk(&part));
            let notice = Object::default()
                .with_some("message", part.get("text"))
                .with("_meta", Object::default().with(meta::CHUNK, part));
            self.notify(Some(notice).filter(|_| trail.is_some_and(|trail| trail.flow().is_relayed))).await;
        }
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

    pub(super) async fn with_streamed(&self, result: Json) -> Json {
        let held = std::mem::take(&mut self.stream.lock().held);
        self.pass(held).await;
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
