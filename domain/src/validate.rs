//! Checks on callers' text and numbers. Each refusal names the field and the rule.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use crate::{TextMap, limits};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` {reason}")]
pub struct Invalid {
    pub field: String,
    pub reason: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { field: field.into(), reason: reason.into() }
    }
}

/// Text that Postgres and the kernel can both hold: bounded and free of NUL.
pub fn text(field: &str, value: &str, max_bytes: usize) -> Result<(), Invalid> {
    if value.len() > max_bytes {
        return Err(Invalid::new(field, format!("has {} bytes; the limit is {max_bytes}", value.len())));
    }
    if value.contains('\0') {
        return Err(Invalid::new(field, "must not contain a NUL character"));
    }
    Ok(())
}

fn filled(field: &str, value: &str, max_bytes: usize) -> Result<(), Invalid> {
    if value.is_empty() {
        return Err(Invalid::new(field, "must not be empty"));
    }
    text(field, value, max_bytes)
}

pub fn name(field: &str, value: &str) -> Result<(), Invalid> {
    filled(field, value, limits::NAME_BYTES)?;
    if value.chars().any(char::is_control) {
        return Err(Invalid::new(field, "must not contain control characters"));
    }
    Ok(())
}

pub fn path(field: &str, value: &str) -> Result<(), Invalid> {
    filled(field, value, limits::PATH_BYTES)
}

pub fn within<T: PartialOrd + Display>(field: &str, value: T, range: RangeInclusive<T>) -> Result<T, Invalid> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(Invalid::new(field, format!("must be between {} and {}", range.start(), range.end())))
    }
}

pub fn duration(field: &str, seconds: f64) -> Result<Duration, Invalid> {
    within(field, seconds, 0.001..=limits::DURATION_SECONDS).map(Duration::from_secs_f64)
}

/// Permission bits written in octal, such as `755` or `0644`.
pub fn mode(field: &str, value: &str) -> Result<u32, Invalid> {
    u32::from_str_radix(value.strip_prefix("0o").unwrap_or(value), 8)
        .ok()
        .filter(|mode| *mode <= 0o7777)
        .ok_or_else(|| Invalid::new(field, "must be octal permission bits, such as 644 or 0755"))
}

pub fn labels(field: &str, labels: &TextMap) -> Result<(), Invalid> {
    if labels.len() > limits::LABELS {
        return Err(Invalid::new(field, format!("has {} labels; the limit is {}", labels.len(), limits::LABELS)));
    }
    for (key, value) in labels {
        pair_key(field, key, limits::LABEL_KEY_BYTES)?;
        text(&format!("{field}.{key}"), value, limits::LABEL_VALUE_BYTES)?;
    }
    Ok(())
}

pub fn env(field: &str, env: &TextMap) -> Result<(), Invalid> {
    for (key, value) in env {
        pair_key(field, key, 1024)?;
        text(&format!("{field}.{key}"), value, limits::ARGUMENT_BYTES - key.len() - 1)?;
    }
    total(field, env.iter().map(|(key, value)| key.len() + value.len() + 2))
}

pub fn argv(field: &str, argv: &[String]) -> Result<(), Invalid> {
    if argv.first().is_none_or(String::is_empty) {
        return Err(Invalid::new(field, "must start with the program to run"));
    }
    for (index, argument) in argv.iter().enumerate() {
        text(&format!("{field}[{index}]"), argument, limits::ARGUMENT_BYTES)?;
    }
    total(field, argv.iter().map(|argument| argument.len() + 1))
}

/// How many values a JSON text holds, keys aside, without parsing it.
pub fn json_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut escaped, mut previous) = (1, false, false, b' ');
    for &byte in json {
        if in_string {
            (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\');
        } else if !byte.is_ascii_whitespace() {
            let is_first_item = matches!(previous, b'[' | b'{') && !matches!(byte, b']' | b'}');
            count += usize::from(is_first_item || byte == b',');
            (in_string, previous) = (byte == b'"', byte);
        }
    }
    count
}

/// The key of something that is also written `key=value`.
fn pair_key(field: &str, key: &str, max_bytes: usize) -> Result<(), Invalid> {
    if key.is_empty() || key.len() > max_bytes || key.contains(['=', '\0']) {
        return Err(Invalid::new(field, format!("keys must have 1 to {max_bytes} bytes, and no `=` or NUL")));
    }
    Ok(())
}

fn total(field: &str, sizes: impl Iterator<Item = usize>) -> Result<(), Invalid> {
    match sizes.sum::<usize>() {
        0..=limits::ARGUMENTS_BYTES => Ok(()),
        sum => Err(Invalid::new(field, format!("has {sum} bytes in all; the limit is {}", limits::ARGUMENTS_BYTES))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(key: &str, value: &str) -> TextMap {
        TextMap::from([(key.to_owned(), value.to_owned())])
    }

    #[test]
    fn refusals_name_the_field_and_the_rule() {
        let long = "x".repeat(limits::ARGUMENT_BYTES);
        for (result, message) in [
            (name("name", ""), "`name` must not be empty"),
            (name("name", "a\nb"), "`name` must not contain control characters"),
            (labels("labels", &map("run", "a\0")), "`labels.run` must not contain a NUL character"),
            (env("env", &map("A=B", "1")), "`env` keys must have 1 to 1024 bytes, and no `=` or NUL"),
            (env("env", &map("A", &long)), "`env.A` has 131071 bytes; the limit is 131069"),
            (argv("argv", &[]), "`argv` must start with the program to run"),
            (argv("argv", &vec![long; 5]), "`argv` has 655360 bytes in all; the limit is 524288"),
        ] {
            assert_eq!(result.unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn durations_are_positive_finite_and_may_be_fractional() {
        assert_eq!(duration("ttl_seconds", 0.25), Ok(Duration::from_millis(250)));
        for seconds in [0.0, -1.0, f64::NAN, f64::INFINITY, 1e300] {
            assert!(duration("ttl_seconds", seconds).is_err(), "{seconds}");
        }
    }

    #[test]
    fn values_are_counted_outside_strings_only() {
        for (json, count) in [("{ }", 1), ("[1, [], {}]", 4), (r#"{"a,[": "\",{", "b\\": [[0]]}"#, 5)] {
            assert_eq!(json_values(json.as_bytes()), count, "{json}");
        }
    }

    #[test]
    fn modes_are_octal() {
        for spelling in ["755", "0755", "0o755"] {
            assert_eq!(mode("mode", spelling), Ok(0o755));
        }
        for spelling in ["", "999", "rwx", "17777"] {
            assert!(mode("mode", spelling).is_err(), "{spelling}");
        }
    }
}
