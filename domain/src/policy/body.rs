//! Conditions on a request's body. A body that servers could read in different ways cannot be judged.

use std::cell::OnceCell;

use super::{Condition, Context, condition::Test, fit::Fit, json::Json};
use crate::{Invalid, limits, validate};

pub const MAX_JUDGED_BODY_BYTES: usize = limits::JUDGED_BODY_BYTES;

#[derive(Debug, Clone, Copy)]
pub enum Body<'a> {
    /// It was not read, because [`super::Judge::needs_body`] said no.
    NotNeeded,
    Whole(&'a [u8]),
    /// Compressed, or longer than [`MAX_JUDGED_BODY_BYTES`].
    Unreadable,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum BodyError {
    #[error("it is compressed, incomplete or longer than {MAX_JUDGED_BODY_BYTES} bytes")]
    Unreadable,
    #[error("it is not UTF-8 text")]
    NotText,
    #[error("it is not JSON with each key given once (line {line}, column {column})")]
    NotJson { line: usize, column: usize },
}

/// Parses a body at most once, and only if a rule asks.
pub(super) struct BodyReader<'a> {
    body: Body<'a>,
    text: OnceCell<Result<&'a str, BodyError>>,
    json: OnceCell<Result<Json, BodyError>>,
}

#[derive(Debug)]
pub(super) struct BodyCondition {
    pointer: Option<Vec<String>>,
    test: Test,
}

impl<'a> BodyReader<'a> {
    pub fn new(body: Body<'a>) -> Self {
        Self { body, text: OnceCell::new(), json: OnceCell::new() }
    }

    fn text(&self) -> Result<&'a str, BodyError> {
        let check = || match self.body {
            // UTF-16 without a byte order mark is valid UTF-8 too, but full of NULs.
            Body::Whole(bytes) if bytes.len() <= MAX_JUDGED_BODY_BYTES => {
                str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(BodyError::NotText)
            }
            _ => Err(BodyError::Unreadable),
        };
        self.text.get_or_init(check).clone()
    }

    /// An empty body is a document without fields.
    fn json(&self) -> Result<&Json, BodyError> {
        let parse = || match self.text()? {
            "" => Ok(Json::Object(Box::default())),
            text => serde_json::from_str(text)
                .map_err(|error| BodyError::NotJson { line: error.line(), column: error.column() }),
        };
        self.json.get_or_init(parse).as_ref().map_err(Clone::clone)
    }
}

impl BodyCondition {
    pub fn new(field: &str, condition: &Condition) -> Result<Self, Invalid> {
        let (test, field) = (Test::new(field, condition)?, format!("{field}.pointer"));
        let Some(pointer) = &condition.pointer else {
            return match test {
                Test::Pattern(_) => Ok(Self { pointer: None, test }),
                _ => Err(Invalid::new(field, "is needed; only `pattern` can test the whole body")),
            };
        };
        validate::text(&field, pointer, limits::POLICY_PATTERN_BYTES)?;
        let escapes_valid = pointer.split('~').skip(1).all(|after| after.starts_with(['0', '1']));
        if !(pointer.starts_with('/') && escapes_valid) {
            return Err(Invalid::new(field, "must be a JSON pointer, such as `/configuration/query`"));
        }
        let steps = pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        Ok(Self { pointer: Some(steps.collect()), test })
    }

    /// Whether [`Self::fit`] would give an answer, without the cost of the test.
    pub fn can_read(&self, body: &BodyReader<'_>) -> Result<(), BodyError> {
        if self.pointer.is_some() { body.json().map(drop) } else { body.text().map(drop) }
    }

    pub fn fit(&self, body: &BodyReader<'_>, context: &Context) -> Result<Fit, BodyError> {
        Ok(match &self.pointer {
            Some(steps) => body.json()?.find(steps).map_or(Fit::Maybe, |found| self.test.fit_field(&found, context)),
            None => self.test.fit_text(body.text()?, context),
        })
    }
}
