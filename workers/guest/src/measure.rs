//! Times a bare spawn from inside the sandbox: the floor that the benchmark compares an exec with.

use std::{
    io::{self, BufWriter, Write},
    process::Command,
    time::Instant,
};

/// Prints the microseconds that each of `count` runs took, one per line.
pub fn spawn(count: u32, program: &str, arguments: &[String]) -> io::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    for _ in 0..count {
        let started = Instant::now();
        // With nothing else set, this is `posix_spawn` and `waitpid`.
        let status = Command::new(program).args(arguments).status()?;
        let elapsed = started.elapsed();
        if !status.success() {
            return Err(io::Error::other(format!("{program} failed with {status}")));
        }
        writeln!(output, "{}", elapsed.as_micros())?;
    }
    output.flush()
}
