//! A server's process tree, and what it reports beside its messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use counterfoil_core::text::clip;
use counterfoil_sandbox::{ProcessTree, Reports};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::target::Server;
use crate::target::supervisor::Supervisor;

const TAIL_LINES: usize = 20;
const MAX_LINE: u64 = 1 << 20;
const MAX_SHOWN: usize = 1000;
/// A process that has closed one pipe may still have something to say on another.
pub const LAST_WORDS_WAIT: Duration = Duration::from_millis(250);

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
    pub tree: ProcessTree,
    tail: Arc<StderrTail>,
    stderr: AbortOnDropHandle<()>,
}

impl Process {
    pub fn follow(tree: ProcessTree, Reports { stderr, mut blocked }: Reports, supervisor: &Supervisor) -> Self {
        let (tail, server) = (supervisor.stderr.clone(), supervisor.server.clone());
        let stderr = AbortOnDropHandle::new(tokio::spawn(tail.clone().follow(server.clone(), stderr)));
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
        Self { tree, tail, stderr }
    }

    pub async fn end(self) -> String {
        let status = self.tree.end().await.ok().and_then(|status| status.code());
        let _ = timeout(LAST_WORDS_WAIT, self.stderr).await;
        let status = status.map(|code| format!(" (status {code})")).unwrap_or_default();
        match self.tail.lines().as_slice() {
            [] => status,
            lines => format!("{status}; its last words were:\n  {}", lines.join("\n  ")),
        }
    }
}
