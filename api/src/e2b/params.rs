//! Query parameters and pages, in E2B's style.

use std::str::FromStr;

use axum::{
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use pinfold_contract::{
    Page, PageQuery, Problem,
    extract::{Json, Query},
};
use pinfold_domain::{Invalid, limits, validate};
use serde_json::Value;

/// Those that are not asked for are ignored, as later SDKs may send more.
pub struct Params(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Query(pairs): Query<Vec<(String, String)>> = Query::from_request_parts(parts, state).await?;
        pairs.iter().try_for_each(|(_, value)| validate::text("the query", value, limits::ARGUMENT_BYTES))?;
        Ok(Self(pairs))
    }
}

impl Params {
    fn all(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// Repeated, or with commas between the items.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.all(name).flat_map(|items| items.split(',')).filter(|item| !item.is_empty()).collect()
    }

    pub fn parsed<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>, Invalid> {
        self.text(name).map(str::parse).transpose().map_err(|why| Invalid::new(name, format!("is not accepted: {why}")))
    }

    pub fn page(&self) -> Result<PageQuery, Invalid> {
        Ok(PageQuery { limit: self.parsed("limit")?, cursor: self.text("nextToken").map(str::to_owned) })
    }
}

/// An array, with the next page's token in a header.
pub fn paged(Page { items, next_cursor }: Page<Value>) -> Response {
    (next_cursor.map(|token| [("x-next-token", token)]), Json(items)).into_response()
}

/// For a setting that Pinfold would not enforce.
pub fn refuse_if(is_given: bool, field: &str, why: &str) -> Result<(), Invalid> {
    if is_given { Err(Invalid::new(field, format!("is not supported: {why}"))) } else { Ok(()) }
}
