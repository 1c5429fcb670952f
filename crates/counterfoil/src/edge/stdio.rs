//! MCP on this process's standard input and output.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::STOP_GRACE;
use super::session::Session;
use crate::gateway::{Caller, Gateway};
use crate::mcp::{Letters, LineReader, Message, Outbox, write_lines};

/// How long the requests that were sent before the input closed have to be answered.
const HANG_UP_GRACE: Duration = Duration::from_secs(10);

/// Serves until the client leaves, or until `stop`.
pub async fn serve(gateway: &Arc<Gateway>, caller: Caller, stop: &CancellationToken) -> io::Result<()> {
    let ((outbox, letters), (standing, held_back)) = (Outbox::new(), Outbox::new());
    let (session, requests) = (Session::new(gateway.clone(), standing), TaskTracker::new());
    let mut writer = tokio::spawn(write_lines(letters, output()?));
    let reading = read(&session, caller.in_owners_client(), LineReader::new(input()?), &outbox, held_back, &requests);
    let has_left = tokio::select! {
        has_hung_up = stop.run_until_cancelled(reading) => has_hung_up.is_some(),
        _ = &mut writer => false,
    };

    session.hang_up();
    requests.close();
    if has_left {
        let _ = stop.run_until_cancelled(timeout(HANG_UP_GRACE, requests.wait())).await;
    } else if !writer.is_finished() {
        let _ = timeout(STOP_GRACE, requests.wait()).await;
    }
    session.cancel_all();
    let last_writes = async {
        requests.wait().await;
        outbox.finish().await;
        if !writer.is_finished() {
            let _ = writer.await;
        }
    };
    let _ = timeout(STOP_GRACE, last_writes).await;
    Ok(())
}

async fn read(
    session: &Arc<Session>,
    caller: Caller,
    mut lines: LineReader<impl AsyncRead + Unpin>,
    outbox: &Outbox,
    held_back: Letters,
    requests: &TaskTracker,
) {
    let mut held_back = Some(held_back);
    while let Some(incoming) = lines.next(|| session.gateway.limits().message_bytes).await {
        match incoming {
            Ok(Message::Request(request)) => {
                let (id, outbox) = (request.id.clone(), outbox.clone());
                // What servers say of their own accord waits for the handshake's answer.
                let held_back = held_back.take_if(|_| request.method == "initialize");
                let exchange = session.begin(caller.clone(), &request, outbox.clone(), false);
                let (work, ending) = (exchange.map(|exchange| session.run(exchange, request)), session.ending.clone());
                requests.spawn(async move {
                    let answer = match work {
                        Ok(work) => work.await?,
                        Err(error) => Err(error),
                    };
                    outbox.send(Message::Response { id, answer }).await;
                    ending.run_until_cancelled(held_back?.forward_to(&outbox)).await
                });
            }
            other => {
                if let Some(error) = session.take(other) {
                    outbox.send(error).await;
                }
            }
        }
        outbox.room().await;
        session.gateway.room().await;
    }
}

/// Tokio reads and writes standard streams on other threads, which doubles a call's latency.
/// Pipes and sockets, which are what clients give us, can do without.
enum Stream {
    Pipe(OwnedFd),
    Socket(UnixStream),
    Other,
}

impl Stream {
    fn of(standard: impl AsFd) -> io::Result<Self> {
        let file = File::from(standard.as_fd().try_clone_to_owned()?);
        Ok(match file.metadata()?.file_type() {
            kind if kind.is_fifo() => Self::Pipe(file.into()),
            kind if kind.is_socket() => {
                let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
                socket.set_nonblocking(true)?;
                Self::Socket(UnixStream::from_std(socket)?)
            }
            _ => Self::Other,
        })
    }
}

fn input() -> io::Result<Box<dyn AsyncRead + Send + Unpin>> {
    Ok(match Stream::of(io::stdin())? {
        Stream::Pipe(fd) => Box::new(pipe::Receiver::from_owned_fd(fd)?),
        Stream::Socket(socket) => Box::new(socket),
        Stream::Other => Box::new(tokio::io::stdin()),
    })
}

fn output() -> io::Result<Box<dyn AsyncWrite + Send + Unpin>> {
    Ok(match Stream::of(io::stdout())? {
        Stream::Pipe(fd) => Box::new(pipe::Sender::from_owned_fd(fd)?),
        Stream::Socket(socket) => Box::new(socket),
        Stream::Other => Box::new(tokio::io::stdout()),
    })
}
