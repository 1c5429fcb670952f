//! One piece of work sent, taken and acknowledged: through a gateway's inbox, or a Redis stream.

use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};

use crate::Result;
use crate::http_client::HttpClient;

const STREAM: &str = "work";

/// Every worker has sent before it takes, so there is always something, if not its own.
pub async fn through_inbox(client: &mut HttpClient, agent: &str, text: &str) -> Result<()> {
    let expect = |answer: Value, key: &str, wanted: Value| match answer.get(key) == Some(&wanted) {
        true => Result::Ok(answer),
        false => Err(format!("wrong answer: {:.300}", answer.to_string()).into()),
    };
    expect(client.post("", &json!({"to": agent, "task": text})).await?, "queued", true.into())?;
    let taken = expect(client.post("/take", &json!({})).await?, "attempt", 1.into())?;
    let path = format!("/{}/ack", taken.get("id").and_then(Value::as_str).unwrap_or_default());
    expect(client.post(&path, &json!({"lease": taken.get("lease")})).await?, "state", "acknowledged".into()).map(drop)
}

pub async fn join_group(url: &str) -> Result<MultiplexedConnection> {
    let mut connection = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
    let created =
        redis::cmd("XGROUP").arg(&["CREATE", STREAM, "workers", "$", "MKSTREAM"]).exec_async(&mut connection).await;
    match created {
        Err(error) if error.code() != Some("BUSYGROUP") => Err(error.into()),
        _ => Ok(connection),
    }
}

pub async fn through_stream(connection: &mut MultiplexedConnection, consumer: &str, text: &str) -> Result<()> {
    type Entries = Vec<((String, Vec<((String, Vec<String>),)>),)>;
    redis::cmd("XADD").arg(&[STREAM, "*", "task", text]).exec_async(connection).await?;
    let read = ["GROUP", "workers", consumer, "COUNT", "1", "STREAMS", STREAM, ">"];
    let mut streams: Entries = redis::cmd("XREADGROUP").arg(&read).query_async(connection).await?;
    let ((id, _),) = streams.pop().and_then(|((_, mut entries),)| entries.pop()).ok_or("the stream was empty")?;
    let count: u64 = redis::cmd("XACK").arg(&[STREAM, "workers", &id]).query_async(connection).await?;
    if count == 1 { Ok(()) } else { Err("the entry was not pending".into()) }
}
