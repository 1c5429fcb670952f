//! Fetches every page of one list.

use std::collections::HashSet;
use std::sync::Arc;

use counterfoil_core::json::{Json, Object};

use super::connection::Connection;
use super::{Failure, Item};
use crate::mcp::{List, RpcError};

/// Empty pages are legal, but not for ever.
const MAX_FRUITLESS_PAGES: u32 = 50;
const MAX_PROBLEMS: usize = 20;

/// What is left out, or cut short, is added to `problems`.
pub async fn fetch(
    list: List,
    connection: &Arc<Connection>,
    problems: &mut Vec<String>,
) -> Result<Vec<Arc<Item>>, Failure> {
    let (mut items, mut names) = (Vec::new(), HashSet::new());
    if !connection.hello().may_have(list) {
        return Ok(items);
    }
    let (limits, method) = (connection.limits(), list.method());
    let (mut params, mut fruitless, mut bytes) = (Object::default(), 0, 0);
    loop {
        let page = match connection.wire.target() {
            Some(target) => target
                .tools()
                .await
                .map(|tools| connection.masks().json(Object::default().with(list.key(), Json::array(&tools)).into())),
            None => connection.request_for_self(method, params.clone()).await,
        };
        let page = match page {
            Err(failure) if failure.code() == Some(RpcError::UNKNOWN_METHOD) => return Ok(items),
            page => page?.detached(),
        };
        let listed = page.get(list.key());
        let listed = listed.as_ref().and_then(Json::as_array);
        let count_before = items.len();
        for json in listed.ok_or_else(|| Failure::Lost(format!("its reply has no list of {}", list.key())))? {
            problems.truncate(MAX_PROBLEMS);
            match Item::check(list, &json, connection.needs_mirrors(), problems)
                .filter(|item| names.insert(item.name.clone()))
            {
                Some(_) if items.len() == limits.tools => {
                    problems.push(format!("only its first {} {} are listed (limits.tools)", limits.tools, list.key()));
                    return Ok(items);
                }
                item => items.extend(item.map(Arc::new)),
            }
        }
        let Some(cursor) = page.get("nextCursor").filter(Json::is_string) else { return Ok(items) };
        fruitless = if items.len() == count_before { fruitless + 1 } else { 0 };
        bytes += page.text().len();
        if fruitless > 0 && params.get("cursor") == Some(&cursor) || fruitless > MAX_FRUITLESS_PAGES {
            problems.push(format!("the pages of {method} never end"));
            return Ok(items);
        }
        if bytes > limits.message_bytes {
            problems.push(format!("{method} was cut at {} bytes (limits.message_bytes)", limits.message_bytes));
            return Ok(items);
        }
        params.set("cursor", cursor);
    }
}
