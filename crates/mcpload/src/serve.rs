//! The `serve` subcommand: carries messages to and from [`Server`].

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::{Method, Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::{Result, answer::Server};

const BUFFER_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Serve streamable HTTP on this address, at any path, instead of stdio.
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// List this many filler tools besides `echo` and `write`.
    #[arg(long, value_name = "N", default_value_t = 0)]
    tools: usize,
}

pub async fn run(options: Options) -> Result<()> {
    let server = Server::new(options.tools);
    match options.http {
        Some(address) => over_http(Arc::new(server), address).await,
        None => over_stdio(&server),
    }
}

fn over_stdio(server: &Server) -> Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin().lock());
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        if let Some(mut reply) = server.answer(&line) {
            reply.json.push('\n');
            output.write_all(reply.json.as_bytes())?;
        }
        // Replies to pipelined requests share one write.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

async fn over_http(server: Arc<Server>, address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let server = server.clone();
        let service = service_fn(move |request| respond(server.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond(server: Arc<Server>, request: Request<Incoming>) -> Result<Response<String>> {
    let response = Response::builder();
    if request.method() != Method::POST {
        return Ok(response.status(405).header("allow", "POST").body(String::new())?);
    }
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await?;
    Ok(match server.answer(&body.to_bytes()) {
        Some(reply) => {
            response.status(reply.http_status).header("content-type", "application/json").body(reply.json)?
        }
        None => response.status(202).body(String::new())?,
    })
}
