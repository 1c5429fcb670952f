//! Messages on a pipe, one to a line.

use std::io;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};

use super::{Incoming, Letters, Message, Oversized};

const READ_SIZE: usize = 16 << 10;

pub struct LineReader<R> {
    reader: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: BytesMut::new() }
    }

    /// The next line that is not blank; `None` at the end. A line past the limit is not held in memory.
    pub async fn next(&mut self, limit: impl Fn() -> usize) -> Option<Incoming> {
        let (mut searched, mut oversized) = (0, None::<Oversized>);
        loop {
            let end = memchr::memchr(b'\n', self.buffer.split_at(searched).1).map(|found| searched + found);
            let length = end.unwrap_or(self.buffer.len());
            searched = length;
            if oversized.is_some() || length > limit() {
                oversized.get_or_insert_default().push(&self.buffer.split_to(length));
                searched = 0;
            }
            if end.is_none() && self.fill().await {
                continue;
            }
            let line = self.buffer.split_to(std::mem::take(&mut searched)).freeze();
            self.buffer.advance(usize::from(end.is_some()));
            if line.len() > 64 * READ_SIZE {
                // Lets go of the room that a long line needed.
                self.buffer = BytesMut::from(&*self.buffer);
            }
            match oversized {
                Some(oversized) => return Some(Err(oversized.finish(limit()))),
                None if !line.trim_ascii().is_empty() => return Some(Message::parse(line)),
                None => drop(end?),
            }
        }
    }

    async fn fill(&mut self) -> bool {
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 4 {
            self.buffer.reserve(READ_SIZE);
        }
        matches!(self.reader.read_buf(&mut self.buffer).await, Ok(1..))
    }
}

/// Writes until every sender has gone. Messages that are waiting together go out in one write.
pub async fn write_lines(mut letters: Letters, writer: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(READ_SIZE, writer);
    while let Some(line) = letters.next().await {
        writer.write_all(&line).await?;
        if letters.is_empty() {
            writer.flush().await?;
        }
    }
    writer.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lines_survive_any_split_and_a_long_one_costs_only_itself() {
        let long = format!(r#"{{"result":{{"x":"{}"}},"id":2}}"#, "é".repeat(5000));
        let text = format!("\n{{\"id\":1,\"result\":{{}}}}\r\n{long}\n \n{{\"id\":3,\"result\":{{}}}}");
        for pipe_size in [1, 7, 1 << 20] {
            let (mut input, output) = tokio::io::duplex(pipe_size);
            let text = text.clone();
            tokio::spawn(async move { input.write_all(text.as_bytes()).await });
            let (mut reader, mut seen) = (LineReader::new(output), Vec::new());
            while let Some(incoming) = reader.next(|| 100).await {
                seen.push(match incoming {
                    Ok(Message::Response { id, .. }) => format!("{id}"),
                    Ok(other) => panic!("{other:?}"),
                    Err(malformed) => format!("{} {}", malformed.id.unwrap(), malformed.error),
                });
            }
            assert_eq!(seen, ["1", "2 the message is longer than 100 bytes (limits.message_bytes)", "3"]);
        }
    }
}
