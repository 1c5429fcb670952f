//! What goes to standard error. A client that never reads it must not be able to stall the gateway.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::field::Visit;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::output;

/// `COUNTERFOIL_LOG` sets the level. A gateway passes on what its servers say, as they would be heard without it.
pub fn install(is_serving: bool) -> WorkerGuard {
    let chosen = std::env::var("COUNTERFOIL_LOG").ok().and_then(|level| level.parse().ok());
    let level = chosen.unwrap_or(if is_serving { Level::INFO } else { Level::WARN });
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(2048).finish(std::io::stderr());
    let layer = tracing_subscriber::fmt::layer().event_format(Plain).with_writer(writer);
    tracing_subscriber::registry().with(layer).with(Targets::new().with_target("counterfoil", level)).init();
    guard
}

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut message = Message(String::new());
        event.record(&mut message);
        let label = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        writeln!(out, "{label}{}", output::visible_lines(&message.0))
    }
}

struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, _: &tracing::field::Field, value: &dyn fmt::Debug) {
        self.0 = format!("{value:?}");
    }
}
