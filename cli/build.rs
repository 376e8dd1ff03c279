//! Builds the guest agent as a static program, for `src/agent.rs` to embed, and lists the console's files for
//! `src/console.rs`.
//!
//! The agent needs its own profile and link flags, so a second cargo builds it. That one has a target folder of its
//! own, because the cargo that runs this script holds the lock on the usual one.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Relative to the workspace.
const INPUTS: [&str; 4] = ["workers/guest", "workers/protocol", "Cargo.toml", "Cargo.lock"];

/// Settings that are meant for the outer build, such as coverage or a host-specific CPU.
const OUTER_SETTINGS: [&str; 5] =
    ["CARGO_BUILD_RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "RUSTC_WRAPPER", "RUSTFLAGS"];

fn main() -> Result<(), Box<dyn Error>> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    list_console(&console_dist(&workspace, &out_dir)?, &out_dir)?;

    // Clippy links nothing. No file is left behind either, so a real build can never embed a placeholder.
    if cfg!(clippy) {
        println!("cargo::rerun-if-changed=build.rs");
        return Ok(());
    }

    for input in INPUTS {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let target = env::var("TARGET")?;
    let target_dir = shared_target_dir(&out_dir);

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(&workspace)
        .args(["rustc", "--locked", "-p", "pinfold-guest", "--profile", "guest", "--target", &target, "--target-dir"])
        .arg(&target_dir)
        .args(["--", "-C", "target-feature=+crt-static"])
        .env("CARGO_BUILD_BUILD_DIR", &target_dir);
    for setting in OUTER_SETTINGS {
        cargo.env_remove(setting);
    }
    let status = cargo.status()?;
    if !status.success() {
        return Err(format!("could not build the guest agent ({status}); it needs the C library's `libc.a`").into());
    }
    fs::copy(target_dir.join(target).join("guest/pinfold-guest"), out_dir.join("agent"))?;
    Ok(())
}

/// What `scripts/build-console` has made. Failing that, a release build, as `cargo install` makes, runs it on a copy.
fn console_dist(workspace: &Path, out_dir: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let (console, copy) = (workspace.join("console"), out_dir.join("console"));
    let dist = console.join("dist");
    // Cargo would run this script on every build if it named a folder that is missing.
    println!("cargo::rerun-if-changed={}", if dist.exists() { &dist } else { &console }.display());
    if dist.exists() || env::var("PROFILE")? != "release" {
        return Ok(dist);
    }
    let status = Command::new("bash").arg(workspace.join("scripts/build-console")).arg(&copy).status();
    if status.is_ok_and(|status| status.success()) && copy.join("dist").exists() {
        return Ok(copy.join("dist"));
    }
    println!("cargo::warning=the console is left out; `scripts/build-console` says why");
    Ok(dist)
}

/// The list is empty if `dist` is missing, so that cargo needs no Node.
fn list_console(dist: &Path, out_dir: &Path) -> Result<(), Box<dyn Error>> {
    let (mut list, mut folders) = (String::new(), Vec::from_iter(dist.exists().then(|| dist.to_owned())));
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
            } else {
                list += &format!("({:?}, include_bytes!({path:?})),", path.strip_prefix(dist)?);
            }
        }
    }
    Ok(fs::write(out_dir.join("console.rs"), format!("&[{list}]"))?)
}

/// `<target>/guest`, so that debug and release builds share one agent. `out_dir` is `<target>/<profile>/build/…/out`.
fn shared_target_dir(out_dir: &Path) -> PathBuf {
    let build = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.parent()?.parent()).unwrap_or(out_dir).join("guest")
}
