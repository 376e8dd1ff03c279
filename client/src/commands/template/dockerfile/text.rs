//! What the parser leaves undone: continuation lines in commands, words in `ENV` and `ARG`, and heredocs in `RUN`.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use parse_dockerfile::{Command, Instruction, RunInstruction};
use pinfold_domain::template::STEPS;

/// A `RUN` with heredocs.
pub enum Heredocs {
    /// The heredoc is all there is, so it is the command.
    Script(String),
    /// The line and its heredocs, which the shell reads itself.
    Command(String),
}

pub fn line_number(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

/// Joins continuation lines, between which comments and empty lines may stand.
pub fn join_lines(text: &str) -> String {
    let is_filler = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let lines = text.lines().enumerate().filter(|(index, line)| *index == 0 || !is_filler(line));
    lines.map(|(_, line)| line.trim_end_matches([' ', '\t']).strip_suffix('\\').unwrap_or(line)).collect()
}

/// Splits at white space outside quotes. Quotes and backslashes stay.
pub fn words(text: &str) -> Vec<&str> {
    let (mut quote, mut escaped) = (None, false);
    let separates = |character: char| {
        match (std::mem::take(&mut escaped), quote, character) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => escaped = true,
            (_, None, '"' | '\'') => quote = Some(character),
            (_, Some(open), _) if open == character => quote = None,
            (_, None, _) => return character.is_whitespace(),
            _ => {}
        }
        false
    };
    text.split(separates).filter(|word| !word.is_empty()).collect()
}

/// The word that ends each heredoc of a line, and whether its lines lose their leading tabs.
fn terminators(line: &str) -> Vec<(String, bool)> {
    let (mut found, mut words, mut in_arithmetic) = (Vec::new(), words(line).into_iter(), false);
    while let Some(word) = words.next() {
        in_arithmetic = (in_arithmetic || word.contains("((")) && !word.contains("))");
        let Some(rest) = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<") else { continue };
        let (name, strips_tabs) = rest.strip_prefix('-').map_or((rest, false), |name| (name, true));
        let name = if name.is_empty() { words.next().unwrap_or_default() } else { name };
        let name = name.split([';', '|', '&', '>']).next().unwrap_or_default();
        if !in_arithmetic && !name.is_empty() && !name.contains('<') {
            found.push((name.replace(['"', '\'', '\\'], ""), strips_tabs));
        }
    }
    found
}

/// Takes the heredocs out of each `RUN`, because the parser knows only one, at the start of the command. What is left
/// has the same offsets and line numbers. The map's keys are the offsets of the keywords.
pub fn lift_heredocs(text: &str) -> Result<(String, BTreeMap<usize, Heredocs>)> {
    let (mut text, mut lifted) = (text.to_owned(), BTreeMap::new());
    while let Some((keyword, start, line_end)) = first_with_heredocs(&text) {
        // Each one has the whole text parsed again.
        ensure!(lifted.len() < STEPS, "line {}: a build may have {STEPS} steps", line_number(&text, keyword));
        let line = join_lines(&text[start..line_end]);
        let body_start = text[line_end..].find('\n').map_or(text.len(), |at| line_end + at + 1);
        let (mut end, mut bodies) = (body_start, String::new());
        for (name, strips_tabs) in terminators(&line) {
            loop {
                let next = text[end..].split_inclusive('\n').next();
                let next = next
                    .with_context(|| format!("line {}: no `{name}` ends the heredoc", line_number(&text, keyword)))?;
                end += next.len();
                let next = if strips_tabs { next.trim_start_matches('\t') } else { next };
                if next.trim_end_matches('\n') == name {
                    break;
                }
                bodies.push_str(next);
            }
        }
        let is_alone = matches!(words(&line).as_slice(), [only] | ["<<" | "<<-", only] if line.trim().starts_with("<<") && !only.contains(['>', '|']));
        let command = format!("{}\n{}", line.trim(), &text[body_start..end]);
        lifted.insert(keyword, if is_alone { Heredocs::Script(bodies) } else { Heredocs::Command(command) });
        let blank: String =
            text.as_bytes()[start + 1..end].iter().map(|byte| if *byte == b'\n' { '\n' } else { ' ' }).collect();
        text.replace_range(start..end, &format!(":{blank}"));
    }
    Ok((text, lifted))
}

/// The offsets of its keyword, of its command and of the end of its line.
fn first_with_heredocs(text: &str) -> Option<(usize, usize, usize)> {
    parse_dockerfile::parse_iter(text).ok()?.map_while(Result::ok).find_map(|instruction| {
        let Instruction::Run(RunInstruction { run, options, arguments: Command::Shell(command), .. }) = instruction
        else {
            return None;
        };
        let before = options.last().map_or(run.span.end, |flag| flag.span().end);
        let start = command_start(text, before)?.min(command.span.start);
        let has_heredocs = !terminators(&join_lines(&text[start..command.span.end])).is_empty();
        has_heredocs.then_some((run.span.start, start, command.span.end))
    })
}

/// Passes white space, continuations and the comment lines among them.
fn command_start(text: &str, mut at: usize) -> Option<usize> {
    loop {
        let (gap, rest) = text[at..].split_at(text[at..].find(|c: char| !c.is_whitespace() && c != '\\')?);
        at += gap.len();
        if !(gap.contains('\n') && rest.starts_with('#')) {
            return Some(at);
        }
        at += rest.find('\n')?;
    }
}
