//! A JSON body, in which a field is found under every spelling of its name.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::condition::{Found, fold_name};

/// The most fields that one pointer is followed to.
const MAX_READINGS: usize = 32;

/// No object repeats a key: some servers keep the first value and some the last.
///
/// Nothing in it has room to spare. A map for each object would let `{"":{"":...}}` take 180 times its length.
pub(super) enum Json {
    Scalar(Value),
    Array(Box<[Json]>),
    /// Sorted by folded key, then by key.
    Object(Box<[Field]>),
}

pub(super) struct Field {
    folded: Box<str>,
    key: Box<str>,
    value: Json,
}

impl Json {
    /// What a server might find at a pointer, or `None` if that is too much to test.
    pub fn find(&self, steps: &[String]) -> Option<Found<&Self>> {
        let mut found = Found { values: vec![self], certain: true };
        for step in steps {
            let (folded, mut next) = (fold_name(step), Vec::new());
            for value in found.values {
                let exact = match value {
                    Self::Object(fields) => {
                        let from = &fields[fields.partition_point(|field| *field.folded < *folded)..];
                        let mut alike = from.iter().take_while(|field| *field.folded == *folded).take(MAX_READINGS + 1);
                        next.extend(alike.clone().map(|field| &field.value));
                        alike.find(|field| *field.key == **step).map(|field| &field.value)
                    }
                    Self::Array(items) => {
                        step.parse().ok().and_then(|at: usize| items.get(at)).inspect(|item| next.push(item))
                    }
                    Self::Scalar(_) => None,
                };
                found.certain &= exact.is_some();
            }
            if next.len() > MAX_READINGS {
                return None;
            }
            found.values = next;
        }
        Some(found)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Ok(Json::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            items.push(item);
        }
        Ok(Json::Array(tight(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, Json>()? {
            fields.push(Field { folded: fold_name(&key).into(), key: key.into(), value });
        }
        fields.sort_unstable_by(|a, b| (&a.folded, &a.key).cmp(&(&b.folded, &b.key)));
        if fields.windows(2).any(|pair| pair[0].key == pair[1].key) {
            return Err(de::Error::custom("a key is repeated"));
        }
        Ok(Json::Object(tight(fields)))
    }
}

/// Shrinking in place would leave a gap behind each of a great many short lists.
fn tight<T>(mut items: Vec<T>) -> Box<[T]> {
    let mut exact = Vec::with_capacity(items.len());
    exact.append(&mut items);
    exact.into_boxed_slice()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap_bytes(json: &Json) -> usize {
        match json {
            Json::Scalar(value) => value.as_str().map_or(0, str::len),
            Json::Array(items) => items.iter().map(|item| size_of::<Json>() + heap_bytes(item)).sum(),
            Json::Object(fields) => {
                let own = |field: &Field| size_of::<Field>() + field.folded.len() + field.key.len();
                fields.iter().map(|field| own(field) + heap_bytes(&field.value)).sum()
            }
        }
    }

    #[test]
    fn the_densest_documents_take_at_most_16_times_their_length() {
        for (open, close) in [("[", "]"), ("[0,", "]"), (r#"{"":"#, "}"), (r#"{"a":"#, "}"), (r#"{"":0,"a":"#, "}")] {
            let text = format!("{}0{}", open.repeat(100), close.repeat(100));
            let json: Json = serde_json::from_str(&text).unwrap();
            assert!(heap_bytes(&json) <= 16 * text.len(), "{open}");
        }
    }

    #[test]
    fn a_key_is_refused_when_it_comes_again_however_late() {
        assert!(serde_json::from_str::<Json>(r#"{"a":0,"A":0,"b":0,"a_":0}"#).is_ok());
        assert!(serde_json::from_str::<Json>(r#"{"a":0,"A":0,"b":0,"a_":0,"\u0061":0}"#).is_err());
    }
}
