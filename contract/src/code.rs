//! The code interpreter.

use pinfold_domain::TextMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Where the interpreter listens in its sandbox.
pub const PORT: u16 = 49_999;
pub const DEFAULT_TIMEOUT_SECONDS: f64 = 300.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    pub code: String,
    /// The default is `default`.
    pub context_id: Option<String>,
    /// For this call only.
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub env: Option<TextMap>,
    /// After this the code is interrupted. The default is 300.
    pub timeout_seconds: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CodeRun {
    /// The first and last 512 KiB.
    pub stdout: String,
    pub stderr: String,
    /// Whether output or results were left out.
    pub truncated: bool,
    pub timed_out: bool,
    pub execution_count: Option<u64>,
    /// What the code raised.
    pub error: Option<CodeError>,
    /// What it displayed, and the value of its last expression.
    pub results: Vec<CodeResult>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CodeError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

/// One value, in each form that it has.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CodeResult {
    /// Whether it is the value of the last expression.
    pub is_main: bool,
    pub text: Option<String>,
    pub html: Option<String>,
    pub markdown: Option<String>,
    pub latex: Option<String>,
    pub svg: Option<String>,
    /// In base64.
    pub png: Option<String>,
    /// In base64.
    pub jpeg: Option<String>,
    pub json: Option<Value>,
    pub table: Option<CodeTable>,
}

/// The first 1,000 rows of a data frame.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CodeTable {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateCodeContext {
    /// The default is the user's home.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// The default is `python`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
}

/// A kernel, with variables of its own.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CodeContext {
    pub id: String,
    pub language: String,
    pub cwd: String,
}
