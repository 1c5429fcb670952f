//! The body of a remote server's response.

use bytes::Bytes;
use counterfoil_core::text::clip;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::Response;

use crate::mcp::{Message, Oversized, headers};
use crate::target::{Failure, Host};

pub async fn read(response: Response, limit: usize) -> Result<Bytes, Failure> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Failure::Lost(Oversized::cause(limit))),
        Err(_) => Err(Failure::Lost("its reply was cut short".into())),
    }
}

/// The JSON-RPC error in an unsuccessful response, or else its status.
pub async fn refusal(response: Response, host: &Host) -> Failure {
    let (status, is_page) = (response.status(), headers::has_type(response.headers(), "text/html"));
    let body = read(response, host.limits().message_bytes).await.unwrap_or_default();
    let masks = &host.masks;
    match Message::parse(body.clone()).map(|message| message.map_body(|body| masks.json(body))) {
        Ok(Message::Response { answer: Err(error), .. }) if error.code().is_some() => error.into(),
        _ if is_page || body.is_empty() => Failure::Status { status, detail: String::new() },
        _ => Failure::Status {
            status,
            detail: format!(": {}", clip(masks.text(&String::from_utf8_lossy(&body)).trim(), 200)),
        },
    }
}
