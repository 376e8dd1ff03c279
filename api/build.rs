//! Lists the files of the built-in templates, for `src/routes/templates/built_in.rs` to embed.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let templates = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../templates");
    println!("cargo::rerun-if-changed={}", templates.display());
    let mut files = Vec::new();
    for folder in fs::read_dir(templates)? {
        let folder = folder?;
        for file in folder.path().read_dir().into_iter().flatten() {
            let file = file?;
            if file.file_type()?.is_file() {
                files.push(format!(
                    "({:?}, {:?}, include_str!({:?}))",
                    folder.file_name(),
                    file.file_name(),
                    file.path()
                ));
            }
        }
    }
    files.sort();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("templates.rs"), format!("&[{}]", files.join(",")))?)
}
