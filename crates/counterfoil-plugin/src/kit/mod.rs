//! What a plugin's author uses.

mod relay;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Failure, Hash, clock};

type Handler = Box<dyn Fn(&[u8], &mut Call) -> Result<Vec<u8>, Failure> + Send + Sync>;

/// Tools, each of which is the capability of the same name.
#[derive(Default)]
pub struct Plugin {
    tools: BTreeMap<String, (Value, Handler)>,
}

/// One call of a tool.
pub struct Call {
    /// Its first 16 bytes are the id of the gateway's receipt, and the rest that of the caller's token, if any.
    pub invocation: Hash,
    /// The plugin's own account of the call, which is bound into the gateway's receipt. At most 256 KiB.
    pub receipt: Vec<u8>,
    deadline: u64,
    cancelled: Arc<AtomicBool>,
}

impl Call {
    /// Says, at any time, whether the answer is no longer wanted. A tool that takes long should ask, and return if so.
    pub fn cancellation(&self) -> impl Fn() -> bool + Send + Sync + 'static {
        let (cancelled, deadline) = (self.cancelled.clone(), self.deadline);
        move || cancelled.load(Ordering::Relaxed) || clock::now() >= deadline
    }
}

impl Plugin {
    /// A string is returned as text, and anything else as its JSON. A struct or a map is structured content too.
    pub fn tool<Arguments: DeserializeOwned + JsonSchema, Output: Serialize + JsonSchema>(
        self,
        name: &str,
        description: &str,
        tool: impl Fn(Arguments, &mut Call) -> Result<Output, Failure> + Send + Sync + 'static,
    ) -> Self {
        let settings = schemars::generate::SchemaSettings::draft2020_12();
        let input = SchemaGenerator::new(settings.clone()).into_root_schema_for::<Arguments>();
        let output = SchemaGenerator::new(settings.for_serialize()).into_root_schema_for::<Output>();
        let is_structured = output.get("type").is_some_and(|kind| kind == "object");
        let members = [("description", json!(description)), ("inputSchema", json!(input))];
        let members = members.into_iter().chain(is_structured.then(|| ("outputSchema", json!(output))));
        self.raw_tool(name, members.collect(), move |arguments, call| {
            let arguments = serde_json::from_slice(arguments).map_err(|it| Failure::new("invalid_arguments", it))?;
            let value = serde_json::to_string(&tool(arguments, call)?)?;
            let text = if value.starts_with('"') { &value } else { &serde_json::to_string(&value)? };
            let structured = if is_structured { [r#","structuredContent":"#, &value] } else { ["", ""] };
            Ok([r#"{"content":[{"type":"text","text":"#, text, "}]", structured[0], structured[1], "}"].concat().into())
        })
    }

    /// A tool with an MCP definition of your own, which takes its arguments and returns its MCP result as JSON text.
    pub fn raw_tool(
        mut self,
        name: &str,
        mut definition: Value,
        tool: impl Fn(&[u8], &mut Call) -> Result<Vec<u8>, Failure> + Send + Sync + 'static,
    ) -> Self {
        definition.as_object_mut().map(|definition| definition.insert("name".into(), name.into()));
        self.tools.insert(name.into(), (definition, Box::new(tool)));
        self
    }

    /// Serves the gateway that started this process, and then exits.
    pub fn run(self) -> ! {
        session::exit(session::serve(self))
    }
}
