//! BPC2, the protocol between Counterfoil and its plugins, and a kit for writing one.
//!
//! A plugin is a program whose tools are typed functions. Their schemas are derived, and doc comments describe their fields:
//!
//! ```no_run
//! use counterfoil_plugin::{Failure, Plugin};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Division {
//!     dividend: i64,
//!     /// Not zero.
//!     divisor: i64,
//! }
//!
//! fn main() {
//!     Plugin::default()
//!         .tool("divide", "Divides whole numbers.", |Division { dividend, divisor }, _call| {
//!             dividend.checked_div(divisor).ok_or(Failure::new("undefined", "that has no answer"))
//!         })
//!         .run()
//! }
//! ```
//!
//! Without default features this is only the wire, and needs only `alloc`.

#![cfg_attr(not(any(feature = "std", test)), no_std)]

extern crate alloc;

#[cfg(feature = "std")]
pub mod channel;
#[cfg(feature = "std")]
pub mod clock;
mod error;
mod frame;
mod header;
#[cfg(feature = "kit")]
mod kit;
mod lifecycle;
mod manifest;
#[cfg(feature = "std")]
pub mod sealed;
#[cfg(test)]
mod tests;

pub use error::WireError;
pub use frame::{Complete, Failure, Frame, Invoke, MAX_FRAME, MAX_RECEIPT, content_id};
pub use header::{Carriage, Header, MAX_INLINE};
#[cfg(feature = "kit")]
pub use kit::{Call, Plugin};
pub use lifecycle::Lifecycle;
pub use manifest::{Contract, Manifest, Teardown, executable_digest};

/// A digest, a nonce or an id.
pub type Hash = [u8; 32];
