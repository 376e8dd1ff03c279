//! Reads YAML, JSON or plain text as people save it. Every refusal gives the line, and the field if there is one.

mod locate;
#[cfg(test)]
mod tests;
mod text;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, ensure};
use pinfold_domain::{Invalid, limits};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Room for the largest request, in UTF-16.
const FILE_BYTES: usize = 2 * limits::JSON_BODY_BYTES;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct ParseError {
    line: u64,
    reason: String,
}

/// `noun` says what the file holds, such as `task`. The path `-` is standard input.
pub fn read<T: DeserializeOwned>(path: &Path, noun: &str) -> anyhow::Result<T> {
    read_checked(path, noun, |_| Ok(()))
}

/// What `check` refuses is reported with its line too.
pub fn read_checked<T: DeserializeOwned>(
    path: &Path,
    noun: &str,
    check: impl FnOnce(&T) -> Result<(), Invalid>,
) -> anyhow::Result<T> {
    parse(&read_bytes(path, noun, FILE_BYTES)?, noun, check).with_context(|| path.display().to_string())
}

/// Without a byte order mark, and with Unix line ends. `limit` counts the bytes as they are saved.
pub fn read_text(path: &Path, noun: &str, limit: usize) -> anyhow::Result<String> {
    text::decode(&read_bytes(path, noun, limit)?).with_context(|| path.display().to_string())
}

fn read_bytes(path: &Path, noun: &str, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let source = match path.to_str() {
        Some("-") => Ok(Box::new(io::stdin()) as Box<dyn Read>),
        _ => File::open(path).map(|file| Box::new(file) as _),
    };
    let name = path.display();
    source
        .and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("could not read the {noun} file {name}"))?;
    ensure!(bytes.len() <= limit, "{name} has more than {limit} bytes, the limit for a {noun} file");
    Ok(bytes)
}

pub fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    noun: &str,
    check: impl FnOnce(&T) -> Result<(), Invalid>,
) -> Result<T, ParseError> {
    let text = text::decode(bytes)?;
    let (is_json, text) = match text::json_without_comments(&text) {
        Some(json) => (true, json),
        None => (false, text),
    };
    let syntax_error = |error| yaml_error("this is not valid YAML or JSON: ", &text, &error);
    let document: Value = serde_saphyr::from_str_with_options(&text, options()).map_err(syntax_error)?;
    let at_field =
        |invalid: Invalid| ParseError { line: locate::line_of(&text, &invalid.field), reason: invalid.to_string() };
    if !document.is_object() {
        let reason = format!("there is no {noun} here; write its fields as `name: value`, or `{{}}` for none");
        return Err(ParseError { line: 1, reason });
    }
    // In YAML a key whose items are all commented out is null. Taken as left out, it would widen a policy.
    if let Some(field) = first_null(&document).filter(|_| !is_json) {
        let reason = "has no value; give it one (`[]` is an empty list) or remove it";
        return Err(at_field(Invalid::new(field.trim_start_matches('.'), reason)));
    }
    let value = match serde_path_to_error::deserialize(document) {
        Ok(value) => value,
        // YAML needs no quotes around `1.10`, `0644` or `true`. Where text is wanted, they are taken as written.
        Err(error) if !is_json && error.inner().to_string().ends_with("expected a string") => {
            serde_saphyr::from_str_with_options(&text, options()).map_err(|error| yaml_error("", &text, &error))?
        }
        Err(error) if error.path().iter().next().is_none() => {
            return Err(ParseError { line: 1, reason: error.inner().to_string() });
        }
        Err(error) => {
            return Err(at_field(Invalid::new(
                error.path().to_string(),
                format!("is not accepted: {}", error.inner()),
            )));
        }
    };
    check(&value).map_err(at_field)?;
    Ok(value)
}

/// As in YAML 1.2, `no` and `on` are text.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! { strict_booleans: true, with_snippet: false }
}

fn yaml_error(preface: &str, text: &str, error: &serde_saphyr::Error) -> ParseError {
    let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _place)| cause);
    let about_alias = ["alias", "anchor", "reference to"].iter().any(|word| cause.contains(word));
    let hint = if about_alias {
        "; put quotes around a value that starts with `*`"
    } else if text.trim_start().starts_with("```") {
        "; remove the lines of backticks that Markdown puts around it"
    } else if text.contains('\u{a0}') {
        "; the file holds no-break spaces, which YAML does not count as spaces"
    } else {
        ""
    };
    let line = error.location().map_or(1, |location| location.line());
    ParseError { line, reason: format!("{preface}{cause}{hint}") }
}

fn first_null(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| Some(format!("[{index}]{}", first_null(item)?)))
        }
        Value::Object(fields) => fields.iter().find_map(|(key, field)| Some(format!(".{key}{}", first_null(field)?))),
        _ => None,
    }
}
