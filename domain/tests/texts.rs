//! Seeded mutations of the short texts that are parsed here. `PINFOLD_FUZZ_ROUNDS` raises their number.

#![cfg(test)]

use std::path::{Component, Path};

use chrono::DateTime;
use pinfold_domain::{
    ApiKeyId, TeamId, TextMap,
    artifact::{self, ObjectNames},
    image::Reference,
    preview::Link,
    template::{expand, quote},
    trigger::{Schedule, vars},
    volume::{self, programs::check_command},
};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use url::Url;

const SPLICES: &[&str] = &[
    "",
    "/",
    "/../",
    ".",
    "\0",
    "\n",
    " ",
    "\\",
    "'",
    "\"",
    "$",
    "${",
    "}",
    "*",
    "-",
    ",",
    ":",
    "@",
    "#",
    ";",
    "[",
    "é",
    "0",
    "255",
    "99999999999999999999",
];

/// `check` says whether the text was accepted, which some must be.
fn mutations_of(seeds: &[&str], mut check: impl FnMut(&str) -> bool) {
    let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap());
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), false);
    for _ in 0..rounds {
        let mut text = String::from(*seeds.choose(&mut random).unwrap());
        for _ in 0..random.random_range(1..4) {
            let start = text.floor_char_boundary(random.random_range(0..=text.len()));
            let end = text.floor_char_boundary(start + random.random_range(0..3_usize));
            let splice: &str = SPLICES[random.random_range(0..SPLICES.len())];
            text.replace_range(start..end, splice);
        }
        accepted |= check(&text);
    }
    assert!(accepted);
}

fn leads_down(path: &str) -> bool {
    !path.is_empty()
        && !path.contains('\0')
        && Path::new(path).components().all(|it| matches!(it, Component::Normal(_)))
}

#[test]
fn a_path_that_a_guest_names_stays_in_its_folder_and_gets_an_object_of_its_own() {
    let (mut names, mut objects) = (ObjectNames::default(), Vec::<(String, String)>::new());
    mutations_of(&["out/a.txt", "/out/a", ".pinfold/a", "out"], |text| {
        let Some(path) = artifact::path_of(text) else { return false };
        let object = names.assign(path);
        assert!(leads_down(path) && leads_down(&object), "{text:?}");
        for (other_path, other) in objects.iter().rev().take(200) {
            assert_eq!(other_path == path, *other == object, "{text:?}");
            let is_nested = Path::new(other).starts_with(&object) || Path::new(&object).starts_with(other);
            assert_eq!(is_nested, *other == object, "{text:?} and {other_path:?}");
        }
        objects.push((path.to_owned(), object));
        true
    });
}

#[test]
fn a_path_in_a_volume_stays_in_it() {
    mutations_of(&["a/b.c/d", "/a/.b/"], |text| {
        volume::relative_path("path", text).inspect(|path| assert!(leads_down(path), "{text:?}")).is_ok()
    });
}

#[test]
fn the_search_for_a_glob_starts_at_a_plain_folder() {
    mutations_of(&["out/**/*.{a,b}", "~/a/b-[0-9]?/"], |text| {
        if let Some((folder, glob)) = artifact::split_pattern(text) {
            assert!(!folder.contains(['*', '?', '[', '{', '\\']) && !glob.is_empty(), "{text:?}");
        }
        artifact::check_patterns("paths", &[text.to_owned()]).is_ok()
    });
}

#[test]
fn an_image_reference_reads_back_as_it_is_written() {
    let pinned = format!("http://localhost:5000/a@sha256:{}", "0".repeat(64));
    mutations_of(&["registry.example.test:443/a/b:1.0", "[::1]:5000/a", &pinned], |text| {
        let Ok(reference) = text.parse::<Reference>() else { return false };
        assert_eq!(reference.to_string().parse::<Reference>(), Ok(reference), "{text:?}");
        true
    });
}

#[test]
fn a_schedule_that_is_accepted_can_fire() {
    mutations_of(&["*/20 1,9-12/2 * jan-feb fri-sun", "0 0 29 2 1", "@every 1h30m"], |text| {
        match Schedule::parse(text) {
            Ok(Schedule::Every(interval)) => assert!(interval.as_secs() >= 5, "{text:?}"),
            Ok(Schedule::Calendars(calendars)) => {
                assert!(!calendars.is_empty(), "{text:?}");
                for it in &calendars {
                    let fields =
                        [(&it.minutes, 59), (&it.hours, 23), (&it.days, 31), (&it.months, 12), (&it.weekdays, 6)];
                    assert!(fields.iter().all(|(set, most)| set.last().is_some_and(|last| last <= most)), "{text:?}");
                }
            }
            Err(_) => return false,
        }
        true
    });
}

#[test]
fn quoting_keeps_any_word_from_expanding() {
    fn lookup(name: &str) -> Option<&'static str> {
        (name == "A").then_some("$B '")
    }
    mutations_of(&[r#"${A:-"$B"}/'$A' \$ ${B:+é}"#], |text| {
        assert_eq!(expand(&quote(text), &lookup).unwrap().text, text);
        expand(text, &lookup).is_ok()
    });
}

#[test]
fn nothing_that_follows_a_forbidden_program_hides_it() {
    let allowed = ["ls".to_owned()];
    mutations_of(&[r#"A=1 ls 'a b' "$c" 2>&1 | ls && echo \; # d"#], |text| {
        assert!(check_command(&allowed, &format!("rm {text}")).is_err(), "{text:?}");
        check_command(&allowed, text).is_ok()
    });
}

#[test]
fn a_value_from_an_event_cannot_take_a_repo_out_of_its_host_and_owner() {
    let task = json!({"sandbox": {"manifest": {"repos": [{"url": "https://git.test/acme/{var.repo}"}]}}});
    mutations_of(&["group/app.git", "a"], |text| {
        let values = TextMap::from([("repo".to_owned(), text.to_owned())]);
        let Ok(filled) = vars::fill(&task, &values) else { return false };
        let url = Url::parse(filled["sandbox"]["manifest"]["repos"][0]["url"].as_str().unwrap()).unwrap();
        assert_eq!((url.host_str(), url.path()), (Some("git.test"), format!("/acme/{text}").as_str()));
        true
    });
}

#[test]
fn the_token_of_a_link_has_one_spelling() {
    let [now, expires_at] = [5, 6].map(|seconds| DateTime::from_timestamp(seconds, 0).unwrap());
    let token = Link { team: TeamId::generate(), key_id: ApiKeyId::generate(), expires_at }.sign(&[1; 32], "a");
    mutations_of(&[token.as_str()], |text| {
        let is_accepted = Link::verify(text, &[1; 32], "a", now).is_ok();
        assert_eq!(is_accepted, text == token, "{text:?}");
        is_accepted
    });
}
