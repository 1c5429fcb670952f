//! A gateway between AI agents and their tools. Every call is judged by rules, and leaves a signed receipt.
//!
//! Calls come in by an [`edge`], pass through the [`gateway`]'s one pipeline, and go out to a [`target`].
//!
//! This program embeds the gateway, and gives it a tool of its own:
//!
//! ```
#![doc = include_str!("../examples/embed.rs")]
//! ```

mod a2a;
pub mod approvals;
pub mod code;
pub mod config;
pub mod context;
pub mod edge;
pub mod files;
pub mod gateway;
pub mod handoff;
pub mod init;
pub mod lock;
pub mod mcp;
pub mod oauth;
pub mod plugin;
pub mod runs;
pub mod secrets;
pub mod state;
pub mod target;
pub mod tokens;

pub use counterfoil_core::json::{Json, Object};
pub use counterfoil_core::receipt::Outcome;
pub use counterfoil_sandbox::run_if_keeper;
