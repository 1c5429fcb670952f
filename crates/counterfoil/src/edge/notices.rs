//! Tells clients of changed lists and updated resources, in the way of each era.

use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use futures_util::future::{join, join_all};

use super::channel::{Channel, Era};
use super::methods::Exchange;
use super::session::Session;
use crate::gateway::{Access, Gateway};
use crate::mcp::{Client, List, Outbox, RpcError, meta};

/// Templates change with resources, under one notification.
const ANNOUNCED: [List; 3] = [List::Tools, List::Prompts, List::Resources];
const MAX_SUBSCRIPTIONS: usize = 10_000;

pub fn check_count(subscriptions: usize) -> Result<(), RpcError> {
    let refusal = || RpcError::invalid_params(format_args!("a client may have {MAX_SUBSCRIPTIONS} subscriptions"));
    if subscriptions <= MAX_SUBSCRIPTIONS { Ok(()) } else { Err(refusal()) }
}

/// The handshake era: every list, for as long as the session lasts.
pub fn announce_to_session(session: &Session, access: &Access) {
    let announcing = announce(&session.gateway, access.clone(), ANNOUNCED.into(), session.standing.clone());
    tokio::spawn(session.ending.clone().run_until_cancelled_owned(announcing));
}

/// The stateless era: what the filter asks for, for as long as the request is open.
pub async fn listen(exchange: &Exchange, id: Json, filter: &Object) -> Result<Object, RpcError> {
    let Exchange { session, access, channel, .. } = exchange;
    let uris: Vec<String> = filter.get("resourceSubscriptions").and_then(Json::decode).unwrap_or_default();
    check_count(uris.len())?;
    let lists: Vec<_> =
        ANNOUNCED.into_iter().filter(|list| filter.get(&list.filter_key()) == Some(&Json::TRUE)).collect();

    // Updates wait here, since the acknowledgement must come first.
    let (waiting, updates) = Outbox::with_patience(std::time::Duration::ZERO);
    let tagged = |outbox| Channel::new(outbox, Era::Listening { id: id.clone() });
    let (client, update_client) = (tagged(channel.outbox.clone()), tagged(waiting));
    let attempts = join_all(uris.iter().map(|uri| access.subscribe(uri, update_client.clone()))).await;
    let subscribed: Vec<_> = uris.iter().zip(&attempts).filter(|(_, it)| it.is_ok()).map(|(uri, _)| uri).collect();
    if !lists.is_empty() {
        // Servers must be running to have anything to tell.
        access.list(List::Tools).await;
    }

    let mut accepted: Object = lists.iter().map(|list| (list.filter_key(), Json::TRUE)).collect();
    if !subscribed.is_empty() {
        accepted.set("resourceSubscriptions", Json::of(&subscribed));
    }
    let announcing = announce(&session.gateway, access.clone(), lists, client.clone());
    client.notify("notifications/subscriptions/acknowledged", Object::default().with("notifications", accepted)).await;
    session.ending.run_until_cancelled(join(announcing, updates.forward_to(&channel.outbox))).await;
    Ok(Object::default().with("_meta", Object::default().with(meta::SUBSCRIPTION, id)))
}

/// Announces each change from the moment that this is called.
fn announce(
    gateway: &Gateway,
    access: Access,
    lists: Vec<List>,
    client: Arc<dyn Client>,
) -> impl Future<Output = ()> + use<> {
    let revision = move |list| match list {
        List::Resources => (access.revision(list), access.revision(List::Templates)),
        _ => (access.revision(list), 0),
    };
    let mut changes = gateway.changes();
    let mut told: Vec<_> = lists.into_iter().map(|list| (list, revision(list))).collect();
    async move {
        while changes.changed().await.is_ok() {
            for (list, last) in &mut told {
                let now = revision(*list);
                if std::mem::replace(last, now) != now {
                    client.notify(&list.notice(), Object::default()).await;
                }
            }
        }
    }
}
