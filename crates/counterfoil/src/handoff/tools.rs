//! The `handoff__` tools, as a model is told of them.

use serde_json::{Map, Value, json};

pub const PREFIX: &str = "handoff";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Send,
    Take,
    Reply,
    Ack,
    Nack,
    Extend,
    List,
    Show,
    Requeue,
    Drop,
    /// For programs, so it is not listed. Models read content with `context__expand`.
    Fetch,
}

impl Operation {
    pub const ALL: [Self; 11] = [
        Self::Send,
        Self::Take,
        Self::Reply,
        Self::Ack,
        Self::Nack,
        Self::Extend,
        Self::List,
        Self::Show,
        Self::Requeue,
        Self::Drop,
        Self::Fetch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "handoff__send",
            Self::Take => "handoff__take",
            Self::Reply => "handoff__reply",
            Self::Ack => "handoff__ack",
            Self::Nack => "handoff__nack",
            Self::Extend => "handoff__extend",
            Self::List => "handoff__list",
            Self::Show => "handoff__show",
            Self::Requeue => "handoff__requeue",
            Self::Drop => "handoff__drop",
            Self::Fetch => "handoff__fetch",
        }
    }

    pub fn is_read_only(self) -> bool {
        matches!(self, Self::List | Self::Show | Self::Fetch)
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Send => {
                "Gives another agent a task, which waits in its inbox. It knows nothing of your conversation, so put \
                 what it needs in notes and files. Its reply comes to your inbox: get it with handoff__take, or give `wait`."
            }
            Self::Take => {
                "Takes the next task or reply from your inbox, under a lease. Read a note or file with context__expand, \
                 giving its digest as the handle. Before the lease ends, finish with handoff__reply (or handoff__ack if \
                 no answer is due), or use handoff__extend; otherwise it is delivered again."
            }
            Self::Reply => "Answers a task that you took. Give its lease, which marks it done.",
            Self::Ack => "Marks what you took as done, with no reply.",
            Self::Nack => "Gives back what you took, for another attempt. After three, it is a dead letter.",
            Self::Extend => "Keeps what you took for longer.",
            Self::List => "Lists your inbox, and takes nothing.",
            Self::Show => "Shows a capsule that you sent or were sent, and what has become of it.",
            Self::Requeue => "Puts one of your dead letters back in your inbox.",
            Self::Drop => "Discards one of your dead letters.",
            Self::Fetch => "Returns a note or file whole, in base64.",
        }
    }

    /// What is required, and the properties.
    pub fn arguments(self) -> (&'static [&'static str], Value) {
        let string = |description: &str| json!({"type": "string", "description": description});
        let flag = |description: &str| json!({"type": "boolean", "description": description});
        let (id, lease) = (string("The capsule's id."), string("From handoff__take."));
        let lease_time = string(r#"How long you need, such as "10m". The default is "60s"."#);
        let files = json!({"type": "object", "description": r#"Each file's name, and its text: {"a.txt": "…"}."#, "additionalProperties": true});
        let notes = |names: &[(&str, &str)]| {
            let properties: Map<_, _> = names.iter().map(|(name, about)| (name.to_string(), string(about))).collect();
            json!({"type": "object", "properties": properties})
        };
        let learnt = [
            ("findings", "What you found."),
            ("decisions", "What you decided, and why."),
            ("doubts", "What is still open."),
            ("tried", "What failed."),
        ];
        match self {
            Self::Send => {
                let asked = [
                    ("details", "The task in full."),
                    ("outcome", "What you expect back."),
                    ("acceptance", "When it is done."),
                ];
                let limits =
                    json!({"tools": {"type": "array", "items": {"type": "string"}}, "max_calls": {"type": "integer"}});
                let properties = json!({
                    "to": string("The agent's name."),
                    "task": string("In a few words."),
                    "notes": notes(&[&asked[..], &learnt].concat()),
                    "files": files,
                    "parent": string("The id of the task that this is a part of."),
                    "authority": {"type": "object", "description": "Lends it some of your tools, by a token.", "properties": limits, "required": ["tools"]},
                    "ttl": string(r#"How long it is worth starting, such as "1h"."#),
                    "nonce": string("Any new text, to send the same task again."),
                    "wait": string(r#"Wait this long for the reply, such as "50s"."#),
                });
                (&["to", "task"], properties)
            }
            Self::Take => (
                &[],
                json!({
                    "wait": string(r#"Wait this long if there is nothing, such as "50s"."#),
                    "lease_time": lease_time,
                    "ack": flag("Mark it done at once, with no lease. Good for replies."),
                    "reply_to": string("Take only the reply to this id."),
                }),
            ),
            Self::Reply => {
                let notes = notes(&[&[("result", "The answer in full.")][..], &learnt].concat());
                let summary = string("How it went, in a few words.");
                (
                    &["id", "summary"],
                    json!({"id": id, "lease": lease, "summary": summary, "notes": notes, "files": files}),
                )
            }
            Self::Ack => (&["id", "lease"], json!({"id": id, "lease": lease})),
            Self::Nack => {
                let quarantine = flag("It must not be tried again.");
                (
                    &["id", "lease"],
                    json!({"id": id, "lease": lease, "reason": {"type": "string"}, "quarantine": quarantine}),
                )
            }
            Self::Extend => (&["id", "lease"], json!({"id": id, "lease": lease, "lease_time": lease_time})),
            Self::List => (&[], json!({"dead": flag("Only dead letters, or none of them.")})),
            Self::Show | Self::Requeue | Self::Drop => (&["id"], json!({"id": id})),
            Self::Fetch => (&["digest"], json!({"digest": {"type": "string"}})),
        }
    }
}
