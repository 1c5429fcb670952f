//! Translates a request between the eras, and relays it untouched within one.

mod input;
mod parking;
mod tasks;

use std::sync::Arc;

use counterfoil_core::json::{Json, Object};

pub use self::parking::Parked;
use super::connection::Connection;
use super::{Failure, Origin};
use crate::mcp::headers::Mirror;
use crate::mcp::{RpcError, meta};

/// One client's request on its way to one server.
#[derive(Clone, Copy)]
struct Relay<'a> {
    connection: &'a Arc<Connection>,
    method: &'static str,
    mirrors: &'a [Mirror],
    origin: &'a Origin,
}

pub async fn relay(
    connection: &Arc<Connection>,
    method: &'static str,
    params: Object,
    mirrors: &[Mirror],
    origin: &Origin,
) -> Result<Object, Failure> {
    let relay = Relay { connection, method, mirrors, origin };
    if let Some(level) = origin.log_level {
        Box::pin(connection.lower_log_level(level)).await;
    }
    if connection.wire.target().is_some() {
        let result = super::foreign::as_final(relay.send(params).await?);
        return Ok(if origin.dialect.version.is_stateless() { result } else { for_handshake_era(result) });
    }
    match (origin.dialect.version.is_stateless(), connection.is_stateless()) {
        (false, false) => relay.send(params).await,
        (true, true) => {
            let result = relay.send(params).await?;
            relay.check_input_requests(&result)?;
            Ok(result)
        }
        (false, true) => Box::pin(relay.answering_input(params)).await.map(for_handshake_era),
        (true, false) => Box::pin(relay.parking(params)).await.map_err(for_stateless_era),
    }
}

impl Relay<'_> {
    async fn send(self, params: Object) -> Result<Object, Failure> {
        let result = self.connection.request(self.method, params, self.mirrors, Some(self.origin)).await?;
        Ok(result.as_object().unwrap_or_default())
    }

    /// Sends what follows from a request that has arrived, so the whole may no longer be sent again.
    async fn follow_up(self, method: &'static str, params: Object) -> Result<Object, Failure> {
        let mirrors = if method == self.method { self.mirrors } else { &[] };
        match (Relay { method, mirrors, ..self }).send(params).await {
            Err(Failure::NotSent(reason)) => Err(Failure::Lost(reason)),
            outcome => outcome,
        }
    }

    fn check_input_requests(self, result: &Object) -> Result<(), RpcError> {
        let requests = result.object("inputRequests");
        let mut methods =
            requests.iter().map(|(_, request)| request.get("method").and_then(|it| it.decode::<String>()));
        methods.try_for_each(|method| self.connection.check_question(&method.unwrap_or_default()))
    }
}

fn for_handshake_era(mut result: Object) -> Object {
    for key in ["resultType", "ttlMs", "cacheScope"] {
        result.remove(key);
    }
    result.edit("_meta", |meta| meta.remove(meta::SERVER_INFO));
    // That era has only objects here. The text content says the same.
    if result.get("structuredContent").is_some_and(|content| !content.is_object()) {
        result.remove("structuredContent");
    }
    result
}

fn for_stateless_era(failure: Failure) -> Failure {
    match failure {
        Failure::Error(error) if error.code() == Some(RpcError::UNKNOWN_RESOURCE) => {
            RpcError(error.0.with("code", Json::of(&RpcError::INVALID_PARAMS))).into()
        }
        other => other,
    }
}
