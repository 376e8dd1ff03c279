//! The most that a request to a model can cost, from its body alone. Pure.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use pinfold_domain::policy::{ModelPrice, PriceFormat};
use regex::bytes::Regex;
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess};
use serde_json::Value;

const OUTPUT_LIMITS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const CHOICES: [&str; 2] = ["n", "best_of"];
/// With these, the provider adds input that is not in the body.
const REFERENCES: [&str; 5] =
    ["previous_response_id", "conversation", "mcp_servers", "container", "web_search_options"];
/// For the provider's own framing of messages and tools.
const FRAMING_TOKENS: u64 = 1000;

/// A content part or tool that stands for more input than its bytes, or a letter spelled so as to hide one.
static LINKED_INPUT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#""(?i:file_id|file_url|file_data|image_url)"\s*:|"(?i:type)"\s*:\s*"(url|base64|mcp|item_reference|(web|file)_(search|fetch))|\\u00[4-7][0-9a-fA-F]"#)
        .ok()
});

pub(super) struct Quote {
    pub format: PriceFormat,
    pub model: String,
    pub price: ModelPrice,
    pub greatest_cost: i64,
}

impl Quote {
    /// The error says why the request cannot be priced.
    pub fn new(format: PriceFormat, models: &BTreeMap<String, ModelPrice>, body: &[u8]) -> Result<Self, String> {
        let fields: Fields =
            serde_json::from_slice(body).map_err(|error| format!("its body is not one JSON object ({error})"))?;
        let model = fields.values.get("model").and_then(Value::as_str).ok_or("it names no `model`")?;
        let price = models.get(model).ok_or_else(|| {
            let known: Vec<_> = models.keys().map(String::as_str).collect();
            format!("the model `{model}` is not listed; the rule has {}", known.join(", "))
        })?;
        let largest = |names: &[&str]| {
            let given =
                names.iter().filter_map(|name| Some((name, fields.values.get(name).filter(|value| !value.is_null())?)));
            let counts = given.map(|(name, value)| {
                value
                    .as_u64()
                    .filter(|count| *count > 0)
                    .ok_or_else(|| format!("`{name}` is not a whole number above 0"))
            });
            counts.collect::<Result<Vec<_>, _>>().map(|counts| counts.into_iter().max())
        };
        let is_linked = fields.has_references || LINKED_INPUT.as_ref().is_none_or(|linked| linked.is_match(body));
        // No token is shorter than a byte.
        let input = (!is_linked).then_some(body.len() as u64 + FRAMING_TOKENS);
        let choices = largest(&CHOICES)?.unwrap_or(1).saturating_mul(fields.prompts.max(1));
        let greatest_cost = price.greatest_cost(input, largest(&OUTPUT_LIMITS)?, choices);
        Ok(Self { format, model: model.to_owned(), price: *price, greatest_cost })
    }
}

/// The top-level fields that decide the price.
#[derive(Default)]
struct Fields {
    values: BTreeMap<&'static str, Value>,
    has_references: bool,
    /// Each of a list of prompts gets its own completions.
    prompts: u64,
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            // Servers differ on which of two keys counts, and some fold case the Unicode way.
            let folded = key.to_uppercase().to_lowercase();
            let mut decisive = ["model"].into_iter().chain(OUTPUT_LIMITS).chain(CHOICES);
            if let Some(name) = decisive.find(|name| *name == folded) {
                if key != name || self.values.insert(name, map.next_value::<Plain>()?.0).is_some() {
                    return Err(de::Error::custom(format_args!("`{name}` is given twice, or in another case")));
                }
            } else if folded == "prompt" {
                let prompt: &serde_json::value::RawValue = map.next_value()?;
                let list = serde_json::from_str::<Vec<IgnoredAny>>(prompt.get());
                self.prompts = self.prompts.max(list.map_or(1, |list| list.len() as u64));
                self.has_references |= prompt.get().starts_with('{');
            } else {
                self.has_references |=
                    map.next_value::<Option<IgnoredAny>>()?.is_some() && REFERENCES.contains(&&*folded);
            }
        }
        Ok(self)
    }
}

/// A short value. A long one is refused unparsed, since a tree of it would take many times its size.
struct Plain(Value);

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&serde_json::value::RawValue>::deserialize(deserializer)?.get();
        let value = (text.len() <= 1024).then(|| serde_json::from_str(text).ok()).flatten();
        value.map(Self).ok_or_else(|| de::Error::custom("a model's name or a count is too long"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quote(body: &str) -> Result<i64, String> {
        let price = ModelPrice { input_mtok_usd: 1.0, output_mtok_usd: 10.0, ..ModelPrice::default() };
        let quote = Quote::new(PriceFormat::OpenAi, &[("m".to_owned(), price)].into(), body.as_bytes())?;
        Ok(quote.greatest_cost - body.len() as i64)
    }

    #[test]
    fn the_reservation_covers_every_way_of_asking_for_more() {
        assert_eq!(quote(r#"{"model":"m","max_tokens":100}"#), Ok(2000));
        assert_eq!(quote(r#"{"model":"m","max_tokens":1,"max_completion_tokens":100,"n":3}"#), Ok(4000));
        assert_eq!(quote(r#"{"model":"m","max_tokens":100,"prompt":["a","b"]}"#), Ok(3000));
        assert_eq!(quote(r#"{"model":"m","max_tokens":null}"#), Ok(1_281_000));
        for linked in [
            r#""previous_response_id":"r""#,
            r#""messages":[{"source":{"type": "url"}}]"#,
            r#""input":[{"File_ID":"f"}]"#,
        ] {
            assert!(quote(&format!(r#"{{"model":"m","max_tokens":1,{linked}}}"#)).unwrap() > 199_000, "{linked}");
        }
    }

    #[test]
    fn a_request_that_could_mean_another_model_or_limit_is_refused() {
        for (body, cause) in [
            (r#"{"model":"other"}"#, "not listed"),
            (r#"{"messages":[]}"#, "names no `model`"),
            (r#"{"model":"m","model":"other"}"#, "twice"),
            (r#"{"model":"m","\u004dodel":"other"}"#, "another case"),
            (r#"{"model":"m","max_tokenſ":9}"#, "another case"),
            (r#"{"model":"m","max_tokens":"9"}"#, "whole number"),
            (r#"{"model":"m","max_tokens":-1}"#, "whole number"),
            (r#"{"model":"m"}{"model":"other"}"#, "JSON"),
        ] {
            assert!(quote(body).unwrap_err().contains(cause), "{body}");
        }
    }
}
