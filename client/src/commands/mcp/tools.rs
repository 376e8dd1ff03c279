//! The tools. Their doc comments are what the model reads, and a failure is a result that it can act on.

mod views;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use pinfold_contract::{
    Page,
    code::RunCode,
    exec::{Exec, StartExec, Stdin},
    files::FileEntry,
};
use pinfold_domain::ExecId;
use rmcp::{
    ServerHandler,
    handler::server::wrapper::Parameters,
    model::{CallToolResult, Implementation, ServerCapabilities, ServerConfig},
    schemars::{self, JsonSchema},
    tool, tool_handler, tool_router,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::views::{answer, failed};
use super::session::Session;
use crate::api::{Request, SandboxClient};

const INSTRUCTIONS: &str = "These tools work in an isolated Linux sandbox, which is created on first use and keeps its \
    files and background processes for the whole session. Its network reaches only what a policy allows. To try \
    several changes at once, fork it and pass each fork's `sandbox_id`.";
const DEFAULT_TIMEOUT_SECONDS: f64 = 600.0;
/// Of a file that is read or edited, which is held in memory.
const FILE_BYTES: usize = 8 << 20;

/// The arguments of a tool that works in a sandbox.
macro_rules! arguments {
    ($($name:ident { $($fields:tt)* })+) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($fields)*
            /// A fork to use in place of the default sandbox.
            sandbox_id: Option<String>,
        }
    )+};
}

arguments! {
    RunCommand {
        /// Run by `bash -c`. Each command gets a new shell.
        command: String,
        /// Relative to the working directory.
        cwd: Option<String>,
        stdin: Option<String>,
        /// The default is 600, or none for a background command.
        timeout_seconds: Option<f64>,
        /// Return at once, as for a server. `get_command` reads its output.
        background: Option<bool>,
    }
    RunCell {
        /// Python. The value of a last expression is shown, as in a notebook.
        code: String,
        /// After this the code is interrupted. The default is 300.
        timeout_seconds: Option<f64>,
        /// Start from a fresh kernel, without earlier variables.
        restart: Option<bool>,
    }
    Command {
        exec_id: String,
    }
    ReadFile {
        path: String,
        /// The first byte of text wanted, for a file that was too long for one call.
        offset: Option<usize>,
    }
    WriteFile {
        path: String,
        content: String,
    }
    EditFile {
        path: String,
        /// Must occur exactly once in the file.
        old_text: String,
        new_text: String,
    }
    ListFiles {
        /// The default is the working directory.
        path: Option<String>,
        /// The `next_cursor` of the previous call.
        cursor: Option<String>,
    }
    Fork {
        /// The default is 1.
        count: Option<u32>,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Release {
    sandbox_id: String,
}

#[derive(Clone)]
pub struct Tools {
    session: Arc<Session>,
}

#[tool_router]
impl Tools {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session }
    }

    /// Run a shell command in the sandbox, and get its exit code and output.
    #[tool]
    async fn run_command(&self, Parameters(call): Parameters<RunCommand>, cancel: CancellationToken) -> CallToolResult {
        answer(async {
            let (sandbox, waits) = (self.sandbox(call.sandbox_id).await?, call.background != Some(true));
            let request = StartExec {
                command: Some(call.command),
                cwd: call.cwd,
                stdin: call.stdin.map(Stdin::Text),
                timeout_seconds: call.timeout_seconds.or(waits.then_some(DEFAULT_TIMEOUT_SECONDS)),
                background: Some(true),
                ..StartExec::default()
            };
            let started = sandbox.start_exec(&request).await?;
            if !waits {
                return Ok(views::exec(started));
            }
            match cancel.run_until_cancelled(sandbox.wait_for_exec(&started.id)).await {
                Some(ended) => Ok(views::exec(ended?)),
                None => Ok(views::exec(sandbox.cancel_exec(&started.id).await?)),
            }
        })
        .await
    }

    /// Run Python in a Jupyter kernel that has numpy, pandas and matplotlib, and see its tables and plots. Variables last
    /// between calls. It needs a server that was started with `--template code-interpreter`.
    #[tool]
    async fn run_code(&self, Parameters(call): Parameters<RunCell>, cancel: CancellationToken) -> CallToolResult {
        let shown = async {
            let sandbox = self.sandbox(call.sandbox_id).await?;
            if call.restart == Some(true) {
                sandbox.send(Request::post("/code/contexts/default/restart").without_deadline()).await?;
            }
            let body = RunCode { code: call.code, timeout_seconds: call.timeout_seconds, ..RunCode::default() };
            let run = sandbox.json(Request::post("/code").without_deadline().json(&body)?);
            Ok(views::code(cancel.run_until_cancelled(run).await.context("the call was cancelled")??))
        };
        shown.await.map_or_else(failed, CallToolResult::success)
    }

    /// Get a command's status and its output so far.
    #[tool(annotations(read_only_hint = true))]
    async fn get_command(&self, Parameters(call): Parameters<Command>) -> CallToolResult {
        answer(async {
            let path = format!("/execs/{}", call.exec_id.parse::<ExecId>()?);
            Ok(views::exec(self.sandbox(call.sandbox_id).await?.json::<Exec>(Request::get(path)).await?))
        })
        .await
    }

    /// Kill a command and every process it started.
    #[tool]
    async fn cancel_command(&self, Parameters(call): Parameters<Command>) -> CallToolResult {
        answer(async {
            Ok(views::exec(self.sandbox(call.sandbox_id).await?.cancel_exec(&call.exec_id.parse()?).await?))
        })
        .await
    }

    /// Read a text file, or look at a PNG, JPEG, GIF or WebP image.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(call): Parameters<ReadFile>) -> CallToolResult {
        let shown = async {
            let content = read(&self.sandbox(call.sandbox_id).await?, &call.path).await?;
            views::file(&content, call.offset.unwrap_or(0))
        };
        shown.await.map_or_else(failed, CallToolResult::success)
    }

    /// Create or replace a text file. Missing directories are made.
    #[tool]
    async fn write_file(&self, Parameters(call): Parameters<WriteFile>) -> CallToolResult {
        answer(async { write(&self.sandbox(call.sandbox_id).await?, &call.path, call.content).await }).await
    }

    /// Replace one piece of text in a file.
    #[tool]
    async fn edit_file(&self, Parameters(call): Parameters<EditFile>) -> CallToolResult {
        answer(async {
            let sandbox = self.sandbox(call.sandbox_id).await?;
            let text = String::from_utf8(read(&sandbox, &call.path).await?).context("the file is not UTF-8 text")?;
            let count = text.matches(&call.old_text).count();
            ensure!(count == 1, "`old_text` occurs {count} times in the file; give text that occurs exactly once");
            write(&sandbox, &call.path, text.replacen(&call.old_text, &call.new_text, 1)).await
        })
        .await
    }

    /// List a directory.
    #[tool(annotations(read_only_hint = true))]
    async fn list_files(&self, Parameters(call): Parameters<ListFiles>) -> CallToolResult {
        answer(async {
            let request = Request::get("/files/list").query_each("path", call.path).query_each("cursor", call.cursor);
            let page: Page<FileEntry> = self.sandbox(call.sandbox_id).await?.json(request).await?;
            let entry = |entry: &FileEntry| json!({"name": entry.name, "type": entry.kind, "size": entry.size});
            Ok(json!({"entries": page.items.iter().map(entry).collect::<Value>(), "next_cursor": page.next_cursor}))
        })
        .await
    }

    /// Make independent copies of a sandbox, with its files, memory and running processes.
    #[tool]
    async fn fork_sandbox(&self, Parameters(call): Parameters<Fork>) -> CallToolResult {
        answer(async {
            Ok(json!({"sandbox_ids": self.session.fork(call.sandbox_id.as_deref(), call.count.unwrap_or(1)).await?}))
        })
        .await
    }

    /// List this session's sandboxes, with their states and what they have cost.
    #[tool(annotations(read_only_hint = true))]
    async fn list_sandboxes(&self) -> CallToolResult {
        answer(async {
            Ok(json!({"sandboxes": self.session.list().await?.iter().map(views::sandbox).collect::<Value>()}))
        })
        .await
    }

    /// Destroy a sandbox with its files. If it was the default one, the next call gets a fresh one.
    #[tool]
    async fn release_sandbox(&self, Parameters(call): Parameters<Release>) -> CallToolResult {
        answer(async { self.session.release(&call.sandbox_id).await.map(|()| json!({"released": call.sandbox_id})) })
            .await
    }

    async fn sandbox(&self, id: Option<String>) -> Result<SandboxClient> {
        self.session.sandbox(id.as_deref()).await
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("pinfold", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

async fn read(sandbox: &SandboxClient, path: &str) -> Result<Vec<u8>> {
    let (mut chunks, mut content) = (sandbox.read_file(path).await?, Vec::new());
    while let Some(chunk) = chunks.next().await {
        content.extend(chunk?);
        ensure!(
            content.len() <= FILE_BYTES,
            "the file is over {FILE_BYTES} bytes; use a command such as `head` or `sed`"
        );
    }
    Ok(content)
}

async fn write(sandbox: &SandboxClient, path: &str, text: String) -> Result<Value> {
    let written = json!({"path": path, "bytes": text.len()});
    sandbox.write_file(path, None, stream::iter([Ok(Bytes::from(text))]).boxed()).await?;
    Ok(written)
}
