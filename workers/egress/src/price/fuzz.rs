//! Seeded mutations of requests to models and of their replies. `PINFOLD_FUZZ_ROUNDS` raises their number.

use std::{collections::BTreeMap, sync::Arc};

use axum::http::{HeaderMap, HeaderValue, header};
use pinfold_domain::policy::{ModelPrice, PriceFormat, Tokens};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{quote::Quote, reply::Counter};

/// With `|` between them.
const SPLICES: &str =
    "|0|9|-|.5|e9|18446744073709551615|\"|\\|\\u006e|ſ|N|,|:|[|]|{|}| |\n|\r|null|\"n\":7,|\"model\":\"b\",";
const MEMORY_BYTES: usize = 4096;

/// `check` says whether the text was accepted, which some must be.
fn mutations_of(seeds: &[&str], mut check: impl FnMut(&str, &mut StdRng) -> bool) {
    let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let (mut random, splices, mut accepted) = (StdRng::seed_from_u64(1), Vec::from_iter(SPLICES.split('|')), false);
    for round in 0..rounds {
        let mut text = seeds[round % seeds.len()].to_owned();
        for _ in 0..random.random_range(1..3) {
            let start = text.floor_char_boundary(random.random_range(0..=text.len()));
            let end = text.floor_char_boundary(start + random.random_range(0..2_usize));
            text.replace_range(start..end, splices[random.random_range(0..splices.len())]);
        }
        accepted |= check(&text, &mut random);
    }
    assert!(accepted);
}

#[test]
fn a_quote_covers_the_most_that_a_provider_could_read_into_the_request() {
    let price = |usd| ModelPrice { input_mtok_usd: usd, output_mtok_usd: 4.0 * usd, ..ModelPrice::default() };
    let models = BTreeMap::from([("a".to_owned(), price(1.0)), ("b".to_owned(), price(8.0))]);
    let seeds = [
        r#"{"model":"a","max_tokens":100,"n":2,"prompt":["x","y"]}"#,
        r#"{"max_completion_tokens":5000,"messages":[{"content":"é"}],"model":"a","best_of":3}"#,
    ];
    mutations_of(&seeds, |text, _| {
        let Ok(quote) = Quote::new(PriceFormat::OpenAi, &models, text.as_bytes()) else { return false };
        // A number beyond a float's range is passed over by the quote, but has no place in a tree.
        let Ok(body) = serde_json::from_str::<Value>(text) else { return false };
        assert_eq!(body["model"], quote.model.as_str(), "{text}");
        let most = |names: &[&str]| names.iter().filter_map(|name| body[*name].as_u64()).max();
        let each = most(&["max_tokens", "max_completion_tokens", "max_output_tokens"]).unwrap_or(128_000);
        let prompts = body["prompt"].as_array().map_or(1, Vec::len) as u64;
        let output = each.saturating_mul(most(&["n", "best_of"]).unwrap_or(1)).saturating_mul(prompts);
        let tokens = Tokens { input: text.len() as u64, output, ..Tokens::default() };
        assert!(quote.greatest_cost >= models[&quote.model].cost(&tokens), "{text}");
        true
    });
}

#[test]
fn a_reply_is_counted_the_same_however_it_is_split_and_gives_its_memory_back() {
    let seeds = [
        r#"{"usage":{"prompt_tokens":9,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":2}}}"#,
        "data: {\"usage\":{\"prompt_tokens\":9,\"total_tokens\":14}}\r\n\r\ndata: [DONE]\r\n\r\n",
        "data: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":9}}}\n\n\
         data: {\"usage\":{\"output_tokens\":40,\"cache_read_input_tokens\":3}}\n\n",
    ];
    mutations_of(&seeds, |text, random| {
        let format = if random.random() { PriceFormat::OpenAi } else { PriceFormat::Anthropic };
        let kind = if text.contains("data:") { "text/event-stream" } else { "application/json" };
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(kind))]);
        let [whole, split] = [text.len(), random.random_range(1..20)].map(|size| {
            let memory = Arc::new(Semaphore::new(MEMORY_BYTES));
            let mut counter = Counter::new(format, &headers, memory.clone());
            text.as_bytes().chunks(size).for_each(|chunk| counter.feed(chunk));
            let outcome = (counter.has_seen_the_end(), counter.finish());
            assert_eq!(memory.available_permits(), MEMORY_BYTES, "{text:?}");
            outcome
        });
        assert_eq!(whole, split, "{text:?}");
        whole.1.is_some()
    });
}
