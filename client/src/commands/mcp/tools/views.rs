//! Results, in sizes that suit a model's context.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use pinfold_contract::{
    code::{CodeResult, CodeRun},
    exec::Exec,
    sandbox::Sandbox,
};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

/// Of one stream, or one read of a file.
const TEXT_BYTES: usize = 32 << 10;
/// Each with the offset of its signature.
const IMAGES: [(usize, &[u8], &str); 4] = [
    (0, b"\x89PNG\r\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (8, b"WEBPVP8", "image/webp"),
];

pub async fn answer(work: impl Future<Output = Result<Value>>) -> CallToolResult {
    work.await.map_or_else(failed, CallToolResult::structured)
}

pub fn failed(error: anyhow::Error) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))])
}

/// Leaves out what is empty.
pub fn exec(exec: Exec) -> Value {
    let mut view = json!({
        "exec_id": exec.id,
        "status": exec.status,
        "exit_code": exec.exit_code,
        "signal": exec.signal,
        "reason": exec.reason,
        "stdout": shortened(&exec.stdout, exec.stdout_bytes),
        "stderr": shortened(&exec.stderr, exec.stderr_bytes),
        "egress_denied": Some(exec.egress_denied).filter(|denials| !denials.is_empty()),
    });
    view.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    view
}

/// The text, and then each picture.
pub fn code(run: CodeRun) -> Vec<ContentBlock> {
    let short = |text: &str| shortened(text, text.len() as u64);
    let texts: Vec<_> = run.results.iter().filter_map(|result| result.text.as_deref()).collect();
    let mut view = json!({
        "stdout": short(&run.stdout),
        "stderr": short(&run.stderr),
        "result": (!texts.is_empty()).then(|| short(&texts.join("\n"))),
        "error": run.error.map(|error| json!({"name": error.name, "value": short(&error.value), "traceback": short(&error.traceback)})),
        "timed_out": run.timed_out.then_some(true),
    });
    view.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let picture = |result: CodeResult| {
        let png = result.png.map(|data| ContentBlock::image(data, "image/png"));
        png.or(result.jpeg.map(|data| ContentBlock::image(data, "image/jpeg")))
    };
    [ContentBlock::text(view.to_string())].into_iter().chain(run.results.into_iter().filter_map(picture)).collect()
}

pub fn sandbox((sandbox, is_default): &(Sandbox, bool)) -> Value {
    json!({
        "sandbox_id": sandbox.id,
        "default": is_default,
        "state": sandbox.state,
        "stop_reason": sandbox.stop_reason,
        "forked_from": sandbox.forked_from,
        "cost_usd": sandbox.usage.cost_usd,
    })
}

pub fn file(content: &[u8], offset: usize) -> Result<Vec<ContentBlock>> {
    let is_at = |at: usize, signature| content.get(at..).is_some_and(|rest| rest.starts_with(signature));
    if let Some((.., media_type)) = IMAGES.iter().find(|(at, signature, _)| is_at(*at, signature)) {
        return Ok(vec![ContentBlock::image(STANDARD.encode(content), *media_type)]);
    }
    ensure!(!content.contains(&0), "the file is neither text nor an image; inspect it with a command");
    let text = String::from_utf8_lossy(content);
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + TEXT_BYTES);
    let more = (end < text.len()).then(|| format!("The file has {} bytes; read on with `offset` {end}.", text.len()));
    Ok([text[start..end].to_owned()].into_iter().chain(more).map(ContentBlock::text).collect())
}

fn shortened(text: &str, total_bytes: u64) -> String {
    if text.len() <= TEXT_BYTES {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(TEXT_BYTES / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - TEXT_BYTES / 2)..];
    format!("{head}\n[the middle of {total_bytes} bytes is left out; redirect output to a file to keep all]\n{tail}")
}
