//! Data on standard output. Text from agents and tools never gets to steer a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::visible;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", visible(&text.to_string()))
}

/// For the person, and so on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", visible(&text.to_string()));
}

/// JSON keeps its value when its hidden characters are escaped, once its white space is plain.
pub fn json(value: impl Into<Json>) -> io::Result<()> {
    line(value.into().text().replace('\t', " "))
}

/// A tool's text: exact for a pipe or a file, and tamed for a terminal.
pub fn text(text: &str) -> io::Result<()> {
    let mut out = io::stdout();
    out.write_all(if out.is_terminal() { visible_lines(text) } else { text.into() }.as_bytes())?;
    if text.ends_with('\n') { Ok(()) } else { writeln!(out) }
}

/// One to a line, less those that are null.
pub fn fields(fields: &Object) -> io::Result<()> {
    fields
        .without_nulls()
        .iter()
        .try_for_each(|(key, value)| line(format_args!("{key:17} {}", value.as_str().unwrap_or(value.text().into()))))
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

pub fn visible_lines(text: &str) -> String {
    let tame = |line: &str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t");
    text.split('\n').map(|line| tame(line.strip_suffix('\r').unwrap_or(line))).collect::<Vec<_>>().join("\n")
}
