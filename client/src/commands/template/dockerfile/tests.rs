use std::fs;

use serde_json::{Value, json};

use super::*;

const FILES: [&str; 7] = ["a.txt", "b.txt", "app.log", "src/main.py", "src/x.log", "docs/keep.md", "docs/drop.md"];

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in FILES {
        let path = folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, file).unwrap();
    }
    fs::write(folder.path().join(".dockerignore"), "\u{feff}# no\r\n**/*.log\r\n/docs/\r\n!docs/keep.md\r\n.*\r\n")
        .unwrap();
    folder
}

fn plan_in(folder: &tempfile::TempDir, text: &str, cmd: Option<Cmd>) -> Result<Plan> {
    let context = BuildContext::open(folder.path(), &folder.path().join("Dockerfile"))?;
    plan(text, &context, [("GIVEN".to_owned(), "it's $5".to_owned())].into(), cmd)
}

fn steps(text: &str) -> Value {
    json!(plan_in(&folder(), &format!("FROM base\nARG GIVEN\n{text}"), None).unwrap().steps[1..])
}

fn shell(text: &str) -> Value {
    json!({"run": ["/bin/sh", "-c", text]})
}

#[test]
fn commands_keep_their_text_across_continuations_and_heredocs() {
    let text = "RUN a \\  \n  # why\n\n  && b $((1 << 2)) '<<X'\nrun [\"c\", \"d e\"]\n\
                RUN <<-EOF\n\tone\n\ttwo\n\tEOF\nRUN cat <<A >a && cat <<'B' >b\nFROM é\nA\n$x\nB\nRUN last";
    let heredocs = shell("cat <<A >a && cat <<'B' >b\nFROM é\nA\n$x\nB\n");
    let first = shell("a   && b $((1 << 2)) '<<X'");
    assert_eq!(steps(text), json!([first, {"run": ["c", "d e"]}, shell("one\ntwo\n"), heredocs, shell("last")]));
}

#[test]
fn a_command_with_a_heredoc_may_follow_a_comment_and_start_with_any_letter() {
    let text = "RUN \\\n  # why\n  cat <<E\nbody\nE\nRUN é <<E\nUSER x\nE\n";
    assert_eq!(steps(text), json!([shell("cat <<E\nbody\nE\n"), shell("é <<E\nUSER x\nE\n")]));
}

#[test]
fn the_first_step_too_many_is_refused_with_its_line() {
    for (step, line) in [("RUN a\n", STEPS + 2), ("RUN <<E\na\nE\n", 3 * STEPS + 2)] {
        let plan = |count| plan_in(&folder(), &format!("FROM base\n{}", step.repeat(count)), None);
        assert_eq!(plan(STEPS).unwrap().steps.len(), STEPS);
        let error = format!("{:#}", plan(10 * STEPS).unwrap_err());
        assert!(error.starts_with(&format!("line {line}:")) && error.contains("200 steps"), "{error}");
    }
}

#[test]
fn an_ignore_file_may_be_utf16_as_powershell_writes_it() {
    let folder = folder();
    let bytes: Vec<_> = "\u{feff}*.txt\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(folder.path().join(".dockerignore"), bytes).unwrap();
    let files = |sources: &str| plan_in(&folder, &format!("FROM base\nCOPY {sources} /to/"), None).unwrap().files.len();
    assert_eq!((files("*.txt"), files("*.log")), (0, 1));
}

#[test]
fn variables_are_left_to_the_server_unless_they_pick_files() {
    let text = "ARG V=3\nFROM app:${V}\nARG V GIVEN=no\nENV A=\"x y\" \\\n  PATH=/opt:$PATH\nENV OLD a b\n\
                COPY --chmod=755 --chown=app <<EOF /etc/$A\n\"$V\" \\$V \\n $GIVEN\nEOF\n";
    let plan = plan_in(&folder(), text, None).unwrap();
    let copy = json!({"path": "/etc/$A", "content": "\"3\" $V \\n it's $5\n", "name": "EOF", "mode": "755"});
    let expected = json!([
        {"args": {"V": "'3'"}, "expand": true},
        {"args": {"GIVEN": r"'it'\''s $5'"}, "expand": true},
        {"env": {"A": "\"x y\"", "PATH": "/opt:$PATH"}, "expand": true},
        {"env": {"OLD": "a b"}, "expand": true},
        {"copy": copy, "user": "app", "expand": true},
    ]);
    assert_eq!((plan.from.as_str(), json!(plan.steps)), ("app:3", expected));
}

#[test]
fn a_copy_takes_what_matches_and_is_not_ignored_whatever_its_times() {
    let folder = folder();
    let pack = |sources: &str| plan_in(&folder, &format!("FROM base\nCOPY {sources} /to/"), None).unwrap().files;
    let names = |sources| {
        let mut archive = tar::Archive::new(pack(sources).remove(0).file);
        let names = archive.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().display().to_string());
        names.collect::<Vec<_>>()
    };
    assert_eq!(names("."), ["a.txt", "b.txt", "docs", "docs/keep.md", "src", "src/main.py"]);
    assert_eq!(names("*.txt ../src docs none*"), ["a.txt", "b.txt", "main.py", "keep.md"]);
    assert!(pack("*.log").is_empty());
    let before = pack(".").remove(0).digest;
    fs::File::open(folder.path().join("a.txt")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(pack(".").remove(0).digest, before);
}

#[test]
fn a_command_and_a_health_check_become_a_service_when_asked() {
    let text =
        "FROM base\nEXPOSE 80\nENTRYPOINT [\"serve\"]\nCMD [\"-p\", \"80\"]\nHEALTHCHECK --interval=5s CMD probe";
    let plan = plan_in(&folder(), text, Some(Cmd::Start)).unwrap();
    assert_eq!(json!([plan.command, plan.check]), json!([["serve", "-p", "80"], ["/bin/sh", "-c", "probe"]]));
    assert!(plan_in(&folder(), text, Some(Cmd::Skip)).unwrap().command.is_none());
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_line() {
    let (folder, outside) = (folder(), folder());
    std::os::unix::fs::symlink(outside.path(), folder.path().join("out")).unwrap();
    for (line, message) in [
        ("FROM other", "line 3: FROM: a second stage"),
        ("RUN --mount=type=cache,target=/c true", "line 3: RUN: `--mount`"),
        ("RUN cat <<EOF\nno end", "line 3: no `EOF`"),
        ("COPY --from=build /a /a", "line 3: COPY: `--from`"),
        ("COPY app.log /a", "line 3: COPY: `app.log` is not in the context"),
        ("COPY out/a.txt /a", "line 3: COPY: `out/a.txt` leads out"),
        ("COPY $HOME/a /a", "line 3: COPY: `$HOME` must be set"),
        ("ADD https://files.test/a /a", "line 3: ADD: fetching"),
        ("ENV A=${B#c}", "line 3: ENV: `step` cannot be expanded"),
        ("cmd serve", "line 3: CMD: a sandbox does not run it"),
        ("VOLUME /data", "line 3: VOLUME: it is not supported"),
        ("FETCH x", "line 3"),
    ] {
        let error = format!("{:#}", plan_in(&folder, &format!("FROM base\n\n{line}\n"), None).unwrap_err());
        assert!(error.contains(message), "{error}");
    }
}
