//! A node's settings from a file, the environment and flags; stopping on a signal; and completions.

use std::fs::{self, File};
use std::process::{Child, Command};

use concord::Client;
use concord_chaos::{Cluster, WAIT_MAX, eventually};

use crate::support::BINARY;

/// A folder with `etc/node.toml` in it.
fn with_file(content: impl AsRef<[u8]>) -> Cluster {
    let cluster = Cluster::empty(BINARY, &[]).unwrap();
    fs::create_dir(cluster.folder().join("etc")).unwrap();
    fs::write(cluster.folder().join("etc/node.toml"), content).unwrap();
    cluster
}

/// What `--print-config` prints, or its error.
fn print(cluster: &Cluster, environment: &[(&str, &str)], flags: &[&str]) -> Result<String, String> {
    let mut command = cluster.command(&["node", "--print-config"]);
    command.args(flags).env_remove("CONCORD_LOG").env("CONCORD_CONFIG", "etc/node.toml");
    let output = command.envs(environment.iter().copied()).output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn values(printed: &str) -> Vec<&str> {
    printed.lines().filter_map(|line| line.split("  # ").next()).collect()
}

#[test]
fn flags_override_the_environment_and_that_overrides_the_file() {
    let cluster = with_file(
        "data = 'here'\nzone = 'file'\nmemory = '2 GiB'\nrequests-max = 1_000\ninsecure = true\n\
         join = ['127.0.0.1:1', '127.0.0.1:2']\nlog-retention = '1MiB'\n",
    );
    let environment = [("CONCORD_ZONE", "variable"), ("CONCORD_MEMORY", "512MiB"), ("CONCORD_REQUESTS_MAX", "")];
    let flags = ["--zone", "flag", "--insecure=false", "--log-retention", "64MiB"];
    let printed = print(&cluster, &environment, &flags).unwrap();
    let data = cluster.folder().canonicalize().unwrap().join("etc/here");
    for expected in [
        &format!("data = {data:?}  # etc/node.toml:1")[..],
        "zone = \"flag\"  # --zone",
        "memory = \"512MiB\"  # CONCORD_MEMORY",
        "requests-max = 1000  # etc/node.toml:4",
        "insecure = false  # --insecure",
        "join = \"127.0.0.1:1,127.0.0.1:2\"  # etc/node.toml:6",
        "log-retention = \"64MiB\"  # --log-retention",
        "listen = \"127.0.0.1:7700\"  # default",
        "# tls is not set",
        "# With these, new rows are flushed at 16.0 MiB, and 64.0 MiB of rows are cached.",
    ] {
        assert!(printed.lines().any(|line| line == expected), "{expected} is not in\n{printed}");
    }
    assert!(!data.exists());
    assert_eq!(values(&print(&with_file(&printed), &[], &[]).unwrap()), values(&printed));
}

#[test]
fn an_empty_variable_is_not_set() {
    let empty = ["CONCORD_CONFIG", "CONCORD_CA", "CONCORD_TOKEN_FILE"].map(|name| (name, ""));
    assert!(print(&with_file("zone = 'file'"), &empty, &[]).unwrap().contains("# zone is not set"));
}

#[test]
fn a_mistake_is_reported_with_its_place() {
    for (line, expected) in [
        ("memroy = '1GiB'", "unknown setting \"memroy\""),
        ("[node]", "the file has no sections"),
        ("memory = 1GiB", "a setting is written as in"),
        ("zone = 'again'", "duplicate key"),
        ("memory = 'lots'", "expected a size"),
        ("memory = '1,5 GiB'", "expected a size"),
        ("memory = 512", "must be at least 256 MiB"),
        ("memory = 1.5", "not this float"),
        ("slow-query = 500", "a duration with its unit"),
        ("log = 'warning'", "expected a level"),
        ("log-format = 'xml'", "expected text or json"),
        ("feature-level = 99", "the feature level must be"),
        ("listen = 7700", "expected HOST:PORT"),
        ("join = [1]", "a list of strings"),
        ("data = '~/concord'", "write the whole path"),
        ("data = ''", "the path is empty"),
    ] {
        let error = print(&with_file(format!("zone = 'a'\n\n{line}\n")), &[], &[]).unwrap_err();
        assert!(error.contains("etc/node.toml:3: ") && error.contains(expected), "{line}: {error}");
    }
    let cluster = with_file("");
    let error = print(&cluster, &[("CONCORD_MEMORY", "lots")], &[]).unwrap_err();
    assert!(error.contains("CONCORD_MEMORY: memory cannot be \"lots\""), "{error}");
    assert!(print(&cluster, &[], &["--config", "absent.toml"]).unwrap_err().contains("absent.toml"));
    assert!(print(&with_file("#".repeat(2 << 20)), &[], &[]).unwrap_err().contains("larger than"));
    assert!(cluster.run(&["node"]).unwrap_err().to_string().contains("give --data"));
}

#[test]
fn the_example_is_valid_however_an_editor_saves_it() {
    let example = include_str!("../../packaging/concord.toml");
    let printed = print(&with_file(example), &[], &[]).unwrap();
    assert!(printed.contains("data = \"/var/lib/concord\""));
    let windows = format!("\u{feff}{}", example.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &wide[..], example.trim_end().as_bytes()] {
        assert_eq!(print(&with_file(saved), &[], &[]).unwrap(), printed);
    }

    let enable = |line: &'static str| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line);
    let everything: Vec<&str> = example.lines().map(enable).collect();
    let printed = print(&with_file(everything.join("\n")), &[], &[]).unwrap();
    assert!(!printed.contains("# default") && !printed.contains("is not set"), "{printed}");
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

#[tokio::test]
async fn a_node_runs_from_a_file_logs_json_and_stops_on_either_signal() {
    let cluster = with_file("data = 'here'\nzone = 'north'\nmemory = '256MiB'\nlog-format = 'json'\n");
    let (address, log_path) = (format!("{}:7700", cluster.host()), cluster.folder().join("log"));
    for signal in ["TERM", "INT"] {
        let mut command = cluster.command(&["node", "--config", "etc/node.toml", "--log", "info,openraft=off"]);
        command.env("CONCORD_LISTEN", &address).stderr(File::create(&log_path).unwrap());
        let mut node = KilledOnDrop(command.spawn().unwrap());
        let log = || fs::read_to_string(&log_path).unwrap();
        eventually("the node listens", async || log().contains("listening on").then_some(())).await.unwrap();
        let client = Client::connect(&address).unwrap().with_timeout(WAIT_MAX);
        let status = if signal == "TERM" { client.init_cluster().await } else { client.cluster_status().await };
        assert_eq!(status.unwrap().nodes[0].zone, "north");

        let kill = format!("kill -{signal} {}", node.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let exit = eventually("the node ends", async || node.0.try_wait().unwrap()).await.unwrap();
        assert!(exit.success(), "{}", log());
        let events: Vec<serde_json::Value> = log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.iter().any(|event| event["message"] == "stopped" && event["level"] == "INFO"), "{events:?}");
    }
    assert!(cluster.folder().join("etc/here/node.json").exists());
}

#[test]
fn bash_completes_commands_and_flags() {
    let cluster = Cluster::empty(BINARY, &[]).unwrap();
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(cluster.run(&["completions", shell]).unwrap().contains("flush-size"), "{shell}");
    }
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(concord "$@"); COMP_CWORD=$#
        _concord concord "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[*]}""#;
    for (words, expected) in [(["cluster", "ini"], "init\n"), (["node", "--mem"], "--memory\n")] {
        let output = Command::new("bash").args(["-c", script, BINARY]).args(words).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
    }
}
