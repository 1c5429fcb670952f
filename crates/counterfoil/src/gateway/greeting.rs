//! What the gateway says of itself, made from what its servers say.

use counterfoil_core::json::{Json, Object};
use serde_json::json;

use super::Access;
use super::catalog::{Catalog, Leg, Member};
use crate::config::Naming;
use crate::mcp::{self, List};
use crate::target::Patience;

impl Access {
    /// The capabilities and instructions, and our `serverInfo`.
    pub async fn greeting(&self) -> (Object, Json) {
        let catalog = self.freshen_all(List::Tools, Patience::Shared).await;
        let mut greeting = Object::default().with("capabilities", self.capabilities(&catalog));
        if let Some(instructions) = self.instructions(&catalog) {
            greeting.set("instructions", instructions.as_str());
        }
        let wrapped = catalog.members.iter().find(|member| member.mount.naming == Naming::Verbatim);
        let info = wrapped.and_then(|member| member.instance.hello()?.info.clone());
        (greeting, info.unwrap_or_else(mcp::implementation))
    }

    /// The core ones are always declared, as a server that has them may join at any time.
    fn capabilities(&self, catalog: &Catalog) -> Object {
        let mut capabilities = Object::default()
            .with("tools", json!({"listChanged": true}))
            .with("prompts", json!({"listChanged": true}))
            .with("resources", json!({"listChanged": true, "subscribe": true}))
            .with("logging", Json::EMPTY_OBJECT)
            .with("completions", Json::EMPTY_OBJECT);
        let hellos = catalog.members.iter().filter_map(|member| member.instance.hello());
        for hello in hellos.filter(|hello| hello.is_stateless() == self.dialect.version.is_stateless()) {
            for group in ["tasks", "extensions", "experimental"] {
                let theirs = hello.capabilities.object(group);
                capabilities
                    .edit(group, |ours| theirs.iter().for_each(|(key, value)| ours.set_default(&key, value.clone())));
            }
        }
        capabilities
    }

    fn instructions(&self, catalog: &Catalog) -> Option<String> {
        let visible = self.visible(catalog, List::Tools).flat_map(|(_, entry)| entry.legs.iter().map(Leg::server));
        let visible: std::collections::HashSet<_> = visible.collect();
        let is_usable =
            |it: &&Member| visible.contains(it.instance.name()) || it.instance.items(List::Tools).is_empty();
        let each = catalog.members.iter().filter(is_usable).filter_map(|member| {
            let instructions = member.instance.hello()?.instructions.clone()?;
            Some(match (member.mount.naming.prefix(), catalog.members.len()) {
                (_, 1) => instructions,
                ("", _) => format!("# {}\n\n{instructions}", member.instance.name()),
                (prefix, _) => {
                    format!("# {} (its tools begin with {prefix}__)\n\n{instructions}", member.instance.name())
                }
            })
        });
        Some(each.collect::<Vec<_>>().join("\n\n")).filter(|all| !all.is_empty())
    }
}
