//! A stream of server-sent events, none of which may outgrow the limit on a message.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::Response;
use sse_stream::{Sse, SseByteStream};

use super::endpoint::describe;
use crate::mcp::{Incoming, Message, Oversized};

/// Room for an event's field names and for comments.
const FRAMING: usize = 64 << 10;

/// Where to pick a broken stream up again, and when.
#[derive(Default)]
pub struct Bookmark {
    pub last_id: Option<String>,
    retry: Option<u64>,
}

impl Bookmark {
    pub fn pause(&self) -> Duration {
        Duration::from_millis(self.retry.unwrap_or(1000).clamp(10, 60_000))
    }
}

pub struct Events {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// The bytes since the last whole event.
    pending: Arc<AtomicUsize>,
    limit: usize,
}

impl Events {
    pub fn new(response: Response, limit: usize) -> Self {
        let pending = Arc::new(AtomicUsize::new(0));
        let counter = pending.clone();
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(describe(error)))?;
            let is_keep_alive = chunk.starts_with(b":") && chunk.len() < 256;
            match counter.fetch_add(if is_keep_alive { 0 } else { chunk.len() }, Ordering::Relaxed) {
                held if held > limit.saturating_add(FRAMING) => Err(io::Error::other(Oversized::cause(limit))),
                _ => Ok(chunk),
            }
        });
        Self { stream: SseByteStream::new(chunks).boxed(), pending, limit }
    }

    pub async fn next_event(&mut self) -> Result<Sse, String> {
        let event = self.stream.next().await.ok_or("it ended the stream")?;
        self.pending.store(0, Ordering::Relaxed);
        event.map_err(|error| format!("its stream broke: {error}"))
    }

    /// The next message, or why there will be no more.
    pub async fn next(&mut self, bookmark: &mut Bookmark) -> Result<Incoming, String> {
        loop {
            let Sse { event, data, id, retry } = self.next_event().await?;
            (bookmark.last_id, bookmark.retry) = (id.or(bookmark.last_id.take()), retry.or(bookmark.retry));
            match data.filter(|data| !data.is_empty() && event.is_none_or(|name| name == "message")) {
                Some(data) if data.len() > self.limit => {
                    let mut oversized = Oversized::default();
                    oversized.push(data.as_bytes());
                    return Ok(Err(oversized.finish(self.limit)));
                }
                Some(data) => return Ok(Message::parse(data.into())),
                None => {}
            }
        }
    }
}
