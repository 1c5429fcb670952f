//! The four lists that a server has.

use counterfoil_core::rules::{Kind, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// The list whose definitions this method acts on.
    pub fn called_by(method: &str) -> Option<Self> {
        match method {
            "tools/call" => Some(Self::Tools),
            "prompts/get" => Some(Self::Prompts),
            _ => None,
        }
    }

    pub fn method(self) -> &'static str {
        self.pick(["tools/list", "prompts/list", "resources/list", "resources/templates/list"])
    }

    /// The member of the result that holds the items.
    pub fn key(self) -> &'static str {
        self.pick(["tools", "prompts", "resources", "resourceTemplates"])
    }

    /// The member of an item that names it.
    pub fn name_key(self) -> &'static str {
        self.pick(["name", "name", "uri", "uriTemplate"])
    }

    pub fn capability(self) -> &'static str {
        self.pick(["tools", "prompts", "resources", "resources"])
    }

    /// Definitions steer a model. Resources are data.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Tools | Self::Prompts)
    }

    pub fn kind(self) -> Kind {
        self.pick([Kind::Tool, Kind::Prompt, Kind::Resource, Kind::Resource])
    }

    /// What rules see of an item with this name.
    pub fn subject(self, name: &str) -> Subject<'_> {
        if self == Self::Templates { Subject::template(name) } else { Subject::new(self.kind(), name) }
    }

    /// The notification that says that it has changed.
    pub fn notice(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }

    /// The member of a `subscriptions/listen` filter that asks for that notification.
    pub fn filter_key(self) -> String {
        format!("{}ListChanged", self.capability())
    }

    /// This list's element of an array in the order of [`Self::ALL`].
    pub fn pick<T>(self, [tools, prompts, resources, templates]: [T; 4]) -> T {
        match self {
            Self::Tools => tools,
            Self::Prompts => prompts,
            Self::Resources => resources,
            Self::Templates => templates,
        }
    }
}
