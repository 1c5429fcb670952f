//! `counterfoil stop` and `counterfoil resume`.

use anyhow::Result;
use counterfoil::state::actor;
use counterfoil_core::event::Action;

use super::{Context, Exit, output};

pub const STOPPED: &str = "All calls are stopped, until `counterfoil resume`.";

pub fn set(context: &Context, is_stopped: bool) -> Result<Exit> {
    context.store()?.enact(&actor(context.agent()), if is_stopped { Action::Stop } else { Action::Resume })?;
    output::note(if is_stopped { STOPPED } else { "Calls are allowed again." });
    Ok(Exit::Done)
}
