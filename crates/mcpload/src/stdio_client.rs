//! The client side of stdio. Clones share one child process and pipeline their calls.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};

use crate::{Result, protocol::Received};

const CLOSED: &str = "the server closed its output or wrote something other than JSON";

/// Calls that await a response, by request id. `None` once no more can come.
type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Received>>>>>;

#[derive(Clone)]
pub struct StdioClient {
    lines: mpsc::UnboundedSender<Vec<u8>>,
    waiting: Waiting,
}

impl StdioClient {
    /// The child's input is closed when the last clone of the client is dropped.
    pub fn spawn(command: &[String]) -> Result<(Self, Child)> {
        let (program, arguments) = command.split_first().ok_or("no command given")?;
        let mut child = Command::new(program)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("cannot start {program}: {error}"))?;
        let (lines, queue) = mpsc::unbounded_channel();
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        tokio::spawn(write(child.stdin.take().ok_or("the child has no input")?, queue));
        tokio::spawn(read(child.stdout.take().ok_or("the child has no output")?, waiting.clone()));
        Ok((Self { lines, waiting }, child))
    }

    /// Writes a message and returns its response.
    pub async fn send(&self, message: &Value) -> Result<Received> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let Some(id) = message.get("id").and_then(Value::as_u64) else {
            self.lines.send(line)?;
            return Ok(Received { message: Value::Null, at: Instant::now() });
        };
        let (sender, response) = oneshot::channel();
        self.waiting.lock().as_mut().ok_or(CLOSED)?.insert(id, sender);
        self.lines.send(line).or(Err("the server closed its input"))?;
        Ok(response.await.or(Err(CLOSED))?)
    }
}

async fn write(mut input: ChildStdin, mut queue: mpsc::UnboundedReceiver<Vec<u8>>) -> Result<()> {
    while let Some(mut batch) = queue.recv().await {
        while let Ok(line) = queue.try_recv() {
            batch.extend(line);
        }
        input.write_all(&batch).await?;
    }
    Ok(())
}

async fn read(output: ChildStdout, waiting: Waiting) {
    let mut lines = BufReader::with_capacity(64 << 10, output).lines();
    while let Ok(Some(line)) = lines.next_line().await
        && let at = Instant::now()
        && let Ok(message) = serde_json::from_str::<Value>(&line)
    {
        if let (Some(id), None) = (message.get("id").and_then(Value::as_u64), message.get("method"))
            && let Some(caller) = waiting.lock().as_mut().and_then(|calls| calls.remove(&id))
        {
            // Fails only if the caller has timed out.
            let _ = caller.send(Received { message, at });
        }
    }
    waiting.lock().take();
}
