//! The `plugin` subcommand: `echo` and `write` over BPC2, doing just the work that they do over MCP.

use counterfoil_plugin::{Call, Failure, Plugin};
use serde_json::json;

use crate::answer::Arguments;

pub fn run() -> ! {
    let definition = json!({"inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}});
    Plugin::default().raw_tool("echo", definition.clone(), echo).raw_tool("write", definition, echo).run()
}

fn echo(arguments: &[u8], _: &mut Call) -> Result<Vec<u8>, Failure> {
    let Arguments { text } = serde_json::from_slice(arguments)?;
    let text = text.ok_or_else(|| Failure::new("invalid_arguments", "`text` is missing"))?;
    Ok([r#"{"content":[{"type":"text","text":"#, text.get(), "}]}"].concat().into())
}
