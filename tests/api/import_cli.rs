//! `concord import`, against a node in this process.

use std::process::Command;

use concord::{Node, NodeConfig};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::import_support::*;
use crate::support::*;

/// Returns whether the command succeeded, its lines of JSON, and its errors.
async fn import(node: &Node, arguments: &[&str]) -> (bool, Vec<Json>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_concord"));
    command.args(["import", "--json"]).args(arguments).env("CONCORD_ADDR", node.address());
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let lines = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    (output.status.success(), lines, String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn the_command_reports_its_jobs_and_removes_files_only_after_success() {
    let (folder, files) = (TempDir::new().unwrap(), Files::empty());
    let node = founded(NodeConfig::new(folder.path()).listen("127.0.0.1:0")).await;
    let (whole, offset) = (file_bytes(0..50), file_bytes(0..30).len());
    let file = files.add("a.bin", &whole[..offset + 20]);
    let place = format!("{file}: at offset {offset}");

    let (ok, lines, error) = import(&node, &["inspect", &file]).await;
    assert!(!ok && lines.len() == 30 && error.contains(&place), "{error}");
    let key = "7480000000000000765f728000000000000005";
    let cols = json!({ "1": "5", "2": null, "3": body(5) });
    assert_eq!(lines[5], json!({ "index_id": 1, "sharding_key_hex": key, "version": COMMIT_TS, "cols": cols }));

    let (ok, lines, error) = import(&node, &[&file, "--delete-inputs"]).await;
    assert!(!ok && error.contains(&file) && error.contains("30 rows into docs") && error.contains("again"), "{error}");
    assert_eq!(lines[0]["state"], "failed");
    assert!(!import(&node, &["watch", &lines[0]["job"].to_string()]).await.0);

    files.add("a.bin", &whole);
    assert!(!import(&node, &[&file, "--delete-inputs", "--detach"]).await.0);
    let (ok, started, error) = import(&node, &[&file, "--detach", "--table", "other"]).await;
    assert!(ok, "{error}");
    let (ok, lines, error) = import(&node, &["watch", &started[0]["job"].to_string()]).await;
    assert!(ok && lines[0]["tables"] == json!(["other"]) && std::fs::exists(&file).unwrap(), "{error}");

    let (ok, lines, error) = import(&node, &[files.folder(), "--delete-inputs"]).await;
    assert!(ok && lines[0]["rows"] == 50 && !std::fs::exists(&file).unwrap(), "{error}");
    assert_eq!(all_rows(&node, "docs").await, rows(0..50));
    assert_eq!(import(&node, &["list"]).await.1[0].as_array().unwrap().len(), 3);
    assert!(!import(&node, &["cancel", "999999"]).await.0);
    node.shut_down().await.unwrap();
}
