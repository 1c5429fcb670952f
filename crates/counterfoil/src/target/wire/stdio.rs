//! A server that is a process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::text::clip;
use counterfoil_sandbox::{Launch, Pipes, ProcessTree};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::mcp::{Letters, LineReader, write_lines};
use crate::target::connection::Connection;
use crate::target::{Failure, Server};

const TAIL_LINES: usize = 20;
const MAX_LINE: u64 = 1 << 20;
const MAX_SHOWN: usize = 1000;
/// A process that has closed one pipe may still have something to say on another.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct StderrTail(Mutex<VecDeque<String>>);

impl StderrTail {
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }

    async fn follow(self: Arc<Self>, server: Arc<Server>, stderr: ChildStderr) {
        let (mut stderr, mut bytes, mut is_first) = (BufReader::new(stderr), Vec::new(), true);
        while let Ok(1..) = (&mut stderr).take(MAX_LINE).read_until(b'\n', &mut bytes).await {
            // Masked before it is cut, so that no part of a secret is left.
            let line =
                clip(&server.host.masks.text(&String::from_utf8_lossy(bytes.trim_ascii_end())), MAX_SHOWN).into_owned();
            bytes.clear();
            tracing::info!("[{}] {line}", server.config.name);
            let mut tail = self.0.lock();
            // The last life's words stay until this one has some.
            let keep = if std::mem::take(&mut is_first) { 0 } else { TAIL_LINES - 1 };
            let excess = tail.len().saturating_sub(keep);
            tail.drain(..excess);
            tail.push_back(line);
        }
    }
}

pub struct Process {
    tree: ProcessTree,
    tail: Arc<StderrTail>,
    stdout: AbortOnDropHandle<()>,
    stderr: AbortOnDropHandle<()>,
}

impl Process {
    pub fn start(launch: &Launch, connection: &Arc<Connection>, letters: Letters) -> Result<Self, Failure> {
        let (tree, Pipes { stdin, stdout, stderr, mut blocked }) =
            launch.spawn().map_err(|error| Failure::NotSent(format!("it cannot be run: {error}")))?;
        let (writer, reader, tail) = (connection.clone(), connection.clone(), connection.supervisor.stderr.clone());
        connection.spawn(async move {
            let _ = write_lines(letters, stdin).await;
            sleep(LAST_WORDS_WAIT).await;
            writer.close("it closed its input");
        });
        // This outlasts the connection, so that a server that is leaving can still write.
        let stdout = tokio::spawn(async move {
            let mut lines = LineReader::new(stdout);
            while let Some(incoming) = lines.next(|| reader.limits().message_bytes).await {
                reader.receive(incoming, None).await;
            }
            reader.close("it exited");
        });
        let stderr = tokio::spawn(tail.clone().follow(connection.supervisor.server.clone(), stderr));
        let server = connection.supervisor.server.clone();
        tokio::spawn(async move {
            while let Some(host) = blocked.recv().await {
                if server.sightings.note_blocked(&server.host.masks.text(&host)) {
                    tracing::warn!(
                        "{}: blocked from the network; `counterfoil status` says where to",
                        server.config.name
                    );
                }
            }
        });
        Ok(Self { tree, tail, stdout: AbortOnDropHandle::new(stdout), stderr: AbortOnDropHandle::new(stderr) })
    }

    pub async fn end(self) -> String {
        let status = self.tree.end().await.ok().and_then(|status| status.code());
        drop(self.stdout);
        let _ = timeout(LAST_WORDS_WAIT, self.stderr).await;
        let status = status.map(|code| format!(" (status {code})")).unwrap_or_default();
        match self.tail.lines().as_slice() {
            [] => status,
            lines => format!("{status}; its last words were:\n  {}", lines.join("\n  ")),
        }
    }
}
