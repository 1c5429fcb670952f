//! A gateway between AI agents and their tools. Every call is judged by rules, and leaves a signed receipt.
//!
//! Calls come in by an [`edge`], pass through the [`gateway`]'s one pipeline, and go out to a [`target`].
//!
//! ```
//! use counterfoil::config::Config;
//! use counterfoil::gateway::{Call, Caller, Gateway};
//! use counterfoil::mcp::Dialect;
//! use counterfoil::state::State;
//! use counterfoil_core::receipt::Outcome;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // Servers are started through this same executable.
//!     counterfoil::run_if_keeper();
//!     # let folder = tempfile::tempdir()?;
//!     # std::fs::write(folder.path().join("hello.txt"), "hello")?;
//!     # let (config_path, state_folder) = (folder.path().join("counterfoil.toml"), folder.path().join("state"));
//!     let text = "context.roots = ['.']\n[[rules]]\ntools = ['context__read']\ndecision = 'allow'";
//!     let config = Config::parse(text, &config_path)?;
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let gateway = Gateway::open(config, State::open(&state_folder)?)?;
//!         let access = gateway.access(Caller::local("my-agent"), Dialect::default(), None)?;
//!         let reply = access.call(Call::tool("context__read", serde_json::json!({"path": "hello.txt"}).into())).await;
//!         assert_eq!(reply.outcome, Outcome::Ok);
//!         gateway.close().await;
//!         Ok(())
//!     })
//! }
//! ```

pub mod approvals;
pub mod code;
pub mod config;
pub mod context;
pub mod edge;
pub mod files;
pub mod gateway;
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

pub use counterfoil_sandbox::run_if_keeper;
