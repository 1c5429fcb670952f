//! An MCP server on a process's pipes.

use std::io;
use std::sync::Arc;

use counterfoil_sandbox::{Launch, Pipes};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Running;
use super::process::{LAST_WORDS_WAIT, Process};
use crate::mcp::{Letters, LineReader, write_lines};
use crate::target::connection::Connection;

pub fn start(launch: &Launch, connection: &Arc<Connection>, letters: Letters) -> io::Result<Running> {
    let (tree, Pipes { stdin, stdout, reports }) = launch.spawn()?;
    let (writer, reader) = (connection.clone(), connection.clone());
    connection.spawn(async move {
        let _ = write_lines(letters, stdin).await;
        sleep(LAST_WORDS_WAIT).await;
        writer.close("it closed its input");
    });
    // This outlasts the connection, so that a server that is leaving can still write.
    let reading = tokio::spawn(async move {
        let mut lines = LineReader::new(stdout);
        while let Some(incoming) = lines.next(|| reader.limits().message_bytes).await {
            reader.receive(incoming, None).await;
        }
        reader.close("it exited");
    });
    Ok(Running::Server(Process::follow(tree, reports, &connection.supervisor), AbortOnDropHandle::new(reading)))
}
