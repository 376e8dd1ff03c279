//! `sandbox`, `completions`, and how the commands find their server.

use serde_json::json;

use super::{Running, cli, start, unreleased};
use crate::harness::{Stack, free_port, pinfold, scratch_dir};

#[tokio::test]
async fn sandboxes_are_created_listed_shown_and_removed() {
    let stack = Stack::start().await;
    let create = ["sandbox", "create", "--name", "one", "--label", "note=\x1b[2J", "--env", "KEY=hidden"];
    let one = cli(&stack, &create).await.text(0).trim().to_owned();
    let create = "sandbox create --json --label team=b --cpus 0.5 --memory-mib 256 --disk-mib 512 --ttl 600";
    let two = cli(&stack, &create.split(' ').collect::<Vec<_>>()).await.json(0);
    assert_eq!(two["resources"], json!({"cpus": 0.5, "memory_mib": 256, "disk_mib": 512}));
    assert_eq!(two["ttl_seconds"], 600.0);
    let two = two["id"].as_str().unwrap();

    let table = cli(&stack, &["sandbox", "list"]).await.text(0);
    assert!(table.starts_with("ID ") && table.contains(&one) && table.contains(two), "{table}");
    assert!(table.contains(r"note=\u{1b}[2J") && !table.contains('\x1b'), "{table}");
    let listed = async |args: &[&str]| {
        let items = cli(&stack, &[&["sandbox", "list", "--json"], args].concat()).await.json(0);
        items.as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(listed(&["--label", "team=b"]).await, [two]);
    let details = cli(&stack, &["sandbox", "get", "one"]).await.text(0);
    assert!(details.contains(&one) && details.contains("KEY") && !details.contains("hidden"), "{details}");
    assert_eq!(cli(&stack, &["sandbox", "get", &one, "--json"]).await.json(0)["name"], "one");

    let mut unread = start(&stack, &["sandbox", "list"]);
    drop(unread.0.stdout.take());
    assert_eq!(unread.end().await.stderr, "");

    cli(&stack, &["sandbox", "create", "--name", "one"]).await.says(1, "one");
    cli(&stack, &["sandbox", "create", "--memory-mib", "1"]).await.says(1, "`resources.memory_mib` must be between");
    cli(&stack, &["sandbox", "create", "--cpus", "nan"]).await.says(2, "--cpus");
    cli(&stack, &["exec", "three", "true"]).await.says(125, "no sandbox with the id or name `three`");

    let removed = cli(&stack, &["sandbox", "rm", "one", "three", two]).await;
    removed.says(1, "three");
    assert_eq!(removed.text(1), format!("{one}\n{two}\n"));
    assert_eq!(unreleased(&stack).await.len(), 0);
    assert_eq!(listed(&[]).await.len(), 0);
    assert_eq!(listed(&["--all"]).await, [two, &one]);
    assert_eq!(listed(&["--state", "running,stopped"]).await, [two, &one]);
    assert!(cli(&stack, &["sandbox", "get", "one"]).await.text(0).contains("stopped (released)"));
    cli(&stack, &["exec", "one", "true"]).await.says(125, "released");
}

#[tokio::test]
async fn without_settings_the_commands_use_the_running_dev_stack_and_its_key_goes_nowhere_else() {
    let stack = Stack::start().await;
    let closed = format!("http://127.0.0.1:{}", free_port());
    let at_home = || {
        let mut command = pinfold();
        command.env("XDG_DATA_HOME", stack.home.path()).env_remove("NO_PROXY").env_remove("no_proxy");
        command.envs(["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &closed)));
        command
    };
    assert_eq!(Running::spawn(at_home(), &["run", "echo", "found"]).end().await.text(0), "found\n");
    Running::spawn(at_home(), &["sandbox", "list", "--url", stack.setting("url")]).end().await.text(0);
    Running::spawn(at_home(), &["sandbox", "list", "--url", &closed]).end().await.says(1, "set PINFOLD_API_KEY");

    cli(&stack, &["run", "--url", &closed, "true"]).await.says(125, &format!("could not connect to {closed}"));
    cli(&stack, &["sandbox", "list", "--url", "localhost"]).await.says(1, "is not the address of a server");
    let mut wrong_key = at_home();
    wrong_key.env("PINFOLD_API_KEY", format!("pf_{}", "0".repeat(40)));
    Running::spawn(wrong_key, &["sandbox", "list"]).end().await.says(1, "key");
}

#[tokio::test]
async fn with_nothing_running_the_commands_say_how_to_start_and_completions_still_work() {
    let empty = scratch_dir();
    let alone = |args| {
        let mut command = pinfold();
        command.env("XDG_DATA_HOME", empty.path());
        Running::spawn(command, args).end()
    };
    alone(&["run", "true"]).await.says(125, "sudo pinfold dev");
    alone(&["run"]).await.says(2, "COMMAND");
    alone(&["shell", "box", "--cpus", "2"]).await.says(2, "cannot be used with");
    for args in &[["completions", "bash"], ["completions", "zsh"], ["completions", "fish"]] {
        assert!(alone(args).await.text(0).contains("memory-mib"), "{args:?}");
    }
}
