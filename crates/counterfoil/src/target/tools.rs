//! Closures as a target, for a program that embeds the gateway.

use std::fmt::Display;

use counterfoil_core::content;
use counterfoil_core::json::{Json, Object};
use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Failure, Invocation, Target};
use crate::mcp;

type Handler = Box<dyn Fn(&Json) -> BoxFuture<'static, Result<Json, String>> + Send + Sync>;

#[derive(Default)]
pub struct Tools(IndexMap<String, (Json, Handler)>);

impl Tools {
    /// Its schema is derived from its argument. A string is returned as text, nothing as no output, and anything
    /// else as its JSON. An error is for the model to read.
    pub fn with<Arguments, Output, Error, Work>(
        mut self,
        name: &str,
        description: &str,
        tool: impl Fn(Arguments) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Arguments: DeserializeOwned + JsonSchema,
        Output: Serialize,
        Error: Display,
        Work: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        let definition = Object::default()
            .with("name", name)
            .with("description", description)
            .with("inputSchema", Json::of(&schemars::schema_for!(Arguments)));
        let handler: Handler = Box::new(move |arguments| {
            let work = content::decode(arguments.text().as_bytes()).map(&tool);
            Box::pin(async {
                let output = work?.await.map_err(|error| error.to_string())?;
                serde_json::to_vec(&output).map_err(Into::into).and_then(Json::parse).map_err(|error| error.to_string())
            })
        });
        self.0.insert(name.into(), (definition.into(), handler));
        self
    }
}

impl Target for Tools {
    fn protocol(&self) -> &str {
        "library"
    }

    fn tools(&self) -> BoxFuture<'_, Result<Vec<Json>, Failure>> {
        Box::pin(async { Ok(self.0.values().map(|(definition, _)| definition.clone()).collect()) })
    }

    fn call<'a>(&'a self, call: &'a Invocation<'a>) -> BoxFuture<'a, Result<Json, Failure>> {
        Box::pin(async {
            let (_, handler) = self.0.get(call.tool).ok_or_else(|| Failure::NotSent("it has no such tool".into()))?;
            Ok(Json::from(match handler(&call.arguments).await {
                Ok(output) if output == Json::NULL => Object::default(),
                Ok(output) => mcp::text_result(&output.as_str().unwrap_or(output.text().into()))
                    .with_some("structuredContent", Some(output.clone()).filter(Json::is_object)),
                Err(cause) => mcp::error_result(&cause),
            }))
        })
    }
}
