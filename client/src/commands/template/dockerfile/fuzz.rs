//! Seeded mutations of Dockerfiles. `PINFOLD_FUZZ_ROUNDS` raises their number.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::*;

const SEEDS: [&str; 3] = [
    "ARG V=3\nFROM app:${V}\nARG V W=\"a b\"\nENV A=\"x y\" \\\n  B=$V\nENV OLD a b\nWORKDIR /$A\nUSER app\n",
    "FROM base\nRUN a \\\n  # why\n  && b $((1 << 2))\nRUN <<-E\n\tone\n\tE\n\
     RUN cat <<A >a && cat <<'B' >b\né\nA\n$x\nB\n",
    "FROM base\nCOPY --chmod=755 <<E /e\n\"\\$V\"\nE\nSHELL [\"sh\", \"-c\"]\nRUN [\"c\", \"d\\u00e9\"]\n\
     HEALTHCHECK CMD probe\nCMD serve\n",
];
/// With `|` between them.
const SPLICES: &str = "|\n|\\\n|\\| |\t|\u{a0}|é|#|\"|'|$|${|}|[|]|=|<<|<<E|<<-|E\n|--";

#[test]
fn a_mutated_dockerfile_is_refused_with_its_line_or_means_the_same_below_a_comment() {
    let folder = tempfile::tempdir().unwrap();
    let context = BuildContext::open(folder.path(), &folder.path().join("Dockerfile")).unwrap();
    let translate = |text: &str| {
        let plan = plan(text, &context, TextMap::new(), Some(Cmd::Start)).map_err(|error| format!("{error:#}"))?;
        Ok::<_, String>(json!([plan.from, plan.steps, plan.command, plan.check]))
    };
    let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap());
    let (mut random, splices, mut accepted) = (StdRng::seed_from_u64(1), Vec::from_iter(SPLICES.split('|')), 0);
    for round in 0..rounds {
        let mut source = SEEDS[round % SEEDS.len()].to_owned();
        for _ in 0..random.random_range(1..4) {
            let start = source.floor_char_boundary(random.random_range(0..=source.len()));
            let end = source.floor_char_boundary(start + random.random_range(0..3_usize));
            source.replace_range(start..end, splices[random.random_range(0..splices.len())]);
        }
        if let Ok((lifted, _)) = text::lift_heredocs(&source) {
            let shape = |text: &str| (text.len(), text.matches('\n').count());
            assert_eq!(shape(&lifted), shape(&source), "{source:?}");
        }
        let outcome = translate(&source);
        match &outcome {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.contains("line ") || error.contains("one FROM"), "{source:?}: {error}"),
        }
        assert_eq!(translate(&format!("# é <<E\n\n{source}")).ok(), outcome.ok(), "{source:?}");
    }
    assert!(accepted > 0);
}
