//! Files as people type and save them. The tests of policy files cover syntax.

use pinfold_contract::{manifest::Manifest, task::CreateTask, trigger::CreateTrigger};
use pinfold_domain::task::check_steps;
use serde_json::json;

use super::*;

fn task(text: &str) -> Result<CreateTask, ParseError> {
    parse(text.as_bytes(), "task", |task: &CreateTask| check_steps(&task.steps))
}

#[test]
fn numbers_and_booleans_are_taken_as_written_where_text_is_wanted() {
    let text = "labels: {run: 42}\r\nsteps:\r\n  - command: true\r\n    retries: 2\r\n    env: {V: 1.10, M: 0644}\r\n  \
                - command: |\r\n      a\r\n      b\r\n";
    let task = json!(task(text).unwrap());
    assert_eq!(task["labels"], json!({"run": "42"}));
    assert_eq!([&task["steps"][0]["command"], &task["steps"][1]["command"]], ["true", "a\nb\n"]);
    assert_eq!(task["steps"][0]["env"], json!({"V": "1.10", "M": "0644"}));
    assert_eq!(task["steps"][0]["retries"], 2);
}

#[test]
fn refusals_give_the_line() {
    for (text, start, part) in [
        ("steps:\n  - command: a\n    retries: 99\n", "line 3: `steps[0].retries`", "between 0 and 20"),
        ("steps:\n  - command: a\n    timeout: 5\n", "line 3: `steps[0].timeout`", "timeout_seconds"),
        ("labels: {run: 42}\nsteps:\n  - command: a\n    timeout: 5\n", "line 4:", "timeout"),
        ("name: a\n", "line 1:", "missing field `steps`"),
        ("```yaml\nsteps: []\n```\n", "line 1:", "backticks"),
    ] {
        let message = task(text).unwrap_err().to_string();
        assert!(message.starts_with(start) && message.contains(part), "{message}");
    }
}

/// Has `check` read `text` with each line end, in each encoding.
fn however_saved(text: &str, check: impl Fn(&Path)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (mark, newline) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r"), ("", "\r\r\n")] {
        let text = format!("{mark}{}", text.replace('\n', newline));
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            std::fs::write(file.path(), bytes).unwrap();
            check(file.path());
        }
    }
}

#[test]
fn tasks_manifests_and_triggers_are_the_same_however_they_are_saved() {
    however_saved("steps:\n  - command: |\n      é\n      b\n", |path| {
        assert_eq!(json!(read::<CreateTask>(path, "task").unwrap())["steps"][0]["command"], "é\nb\n");
    });
    however_saved("env:\n  A: 'é b' # why\n  V: 1.10\n", |path| {
        assert_eq!(json!(read::<Manifest>(path, "manifest").unwrap())["env"], json!({"A": "é b", "V": "1.10"}));
    });
    however_saved("name: \"é\"\nkind: github\ntask:\n  steps: [{command: a}]\n", |path| {
        assert_eq!(json!(read::<CreateTrigger>(path, "trigger").unwrap())["name"], "é");
    });
}

#[test]
fn plain_text_is_the_same_however_it_is_saved() {
    let text = "# é\nRUN <<E\none\nE\n";
    however_saved(text, |path| assert_eq!(read_text(path, "build", 1000).unwrap(), text));
}

#[test]
fn plain_text_that_is_endless_or_in_a_code_page_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), b"# caf\xE9\ncaf\xE9\n").unwrap();
    for (path, cause) in [(Path::new("/dev/zero"), "more than 100 bytes"), (file.path(), "line 2: this is not UTF-8")] {
        let error = format!("{:#}", read_text(path, "key", 100).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
