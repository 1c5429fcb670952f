//! What agents ask of handoffs, the same from a tool, over HTTP and on the command line.

mod error;
mod request;
mod tools;

pub use error::{Fault, HandoffError};
pub use request::{Draft, Extension, Fetch, Held, Listing, Named, Part, Return, Sealed, Taking};
pub use tools::{Operation, PREFIX};
