//! Runs the driver against the project's own server, over stdio.
#![cfg(test)]

use std::process::{Command, Output};

use serde_json::Value;

const MCPLOAD: &str = env!("CARGO_BIN_EXE_mcpload");

fn against_server(arguments: &str) -> Output {
    let server = ["--", MCPLOAD, "serve", "--tools", "8"];
    Command::new(MCPLOAD).args(arguments.split(' ')).args(server).output().unwrap()
}

fn report(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn drive_accounts_for_every_call_in_both_eras() {
    for protocol in ["2025-11-25", "2026-07-28"] {
        let arguments = format!("drive --calls 50 --warmup 7 --concurrency 4 --protocol {protocol}");
        let report = report(&against_server(&arguments));
        assert_eq!([&report["calls"], &report["warmup_calls"], &report["errors"]], [50, 7, 0]);
    }
}

#[test]
fn list_times_a_complete_list_in_both_eras() {
    for protocol in ["2025-11-25", "2026-07-28"] {
        let report = report(&against_server(&format!("list --expect-tools 10 --protocol {protocol}")));
        assert!(report["p50_us"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn list_fails_when_a_tool_is_missing() {
    let output = against_server("list --expect-tools 11 --ready-within 0");
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("expected 11 tools, got 10"));
}

#[test]
fn flush_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(MCPLOAD).args(["flush", "--flushes", "3"]).arg(folder.path()).output().unwrap();
    assert_eq!(report(&output)["flushes"], 3);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
