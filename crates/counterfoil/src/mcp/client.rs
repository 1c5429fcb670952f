//! The way back from a server to whoever called it.

use counterfoil_core::json::{Json, Object};
use futures_util::future::BoxFuture;

use super::{Answer, RpcError};

/// What a server may do to its client. The defaults are a client that hears and answers nothing.
pub trait Client: Send + Sync {
    fn notify<'a>(&'a self, _method: &'a str, _params: Object) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Dropping the future withdraws the question.
    fn ask<'a>(&'a self, method: &'a str, _params: Object) -> BoxFuture<'a, Answer> {
        Box::pin(async move { Err(RpcError::unknown_method(method)) })
    }

    /// Whether it has gone, though it has not cancelled its request.
    fn has_left(&self) -> bool {
        false
    }

    /// What the client said when it cancelled its request.
    fn reason_for_cancelling(&self) -> Option<Json> {
        None
    }

    /// Resolves once the client has read enough of what was sent to it to take more.
    fn room(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub struct Nobody;

impl Client for Nobody {}
