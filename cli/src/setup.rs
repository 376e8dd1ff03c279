//! `pinfold setup`: the repository's set-up script, for a machine that has only this binary.

use std::{fs, process::ExitCode};

use anyhow::Context;
use tokio::process::Command;

const FILES: [(&str, &str); 3] = [
    ("setup", include_str!("../../scripts/setup")),
    ("lib/common.sh", include_str!("../../scripts/lib/common.sh")),
    ("lib/sources.sh", include_str!("../../scripts/lib/sources.sh")),
];

pub async fn run() -> anyhow::Result<ExitCode> {
    let dir = tempfile::tempdir().context("could not make a temporary folder")?;
    fs::create_dir(dir.path().join("lib"))?;
    for (name, text) in FILES {
        fs::write(dir.path().join(name), text).context("could not unpack the set-up script")?;
    }
    let mut bash = Command::new("bash");
    bash.arg(dir.path().join("setup")).arg("--runtime-only");
    if !bash.status().await.context("could not run bash")?.success() {
        // The script has said why.
        return Ok(ExitCode::FAILURE);
    }
    println!("Everything is installed. `sudo pinfold dev` starts Pinfold.");
    Ok(ExitCode::SUCCESS)
}
