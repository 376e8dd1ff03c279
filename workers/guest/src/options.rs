//! The command line.

#[derive(Debug, thiserror::Error)]
#[error(
    "usage: agent --max-processes N --disk-mib N --memory-mib N [--native] | relay | measure-spawn N PROGRAM... | report-env FILE"
)]
pub struct UsageError;

/// The sandbox's size, which the agent cannot see for itself.
#[derive(Debug, PartialEq, Eq)]
pub struct Options {
    /// Processes and threads.
    pub max_processes: u32,
    pub disk_bytes: u64,
    pub memory_bytes: u64,
    /// The kernel is Linux itself, and not gVisor.
    pub native: bool,
}

impl Options {
    /// What a command may normally use. The last eighth is for those that start in a crowd, such as a fork bomb.
    pub fn usual_processes(&self) -> u32 {
        self.max_processes - self.max_processes / 8
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Mode {
    Serve(Options),
    Relay,
    RunSudo,
    MeasureSpawn { count: u32, program: String, arguments: Vec<String> },
    ReportEnv { file: String },
}

impl Mode {
    pub fn parse(arguments: &[String]) -> Result<Self, UsageError> {
        let number = |name: &str| {
            let pair = arguments.chunks_exact(2).find(|pair| pair[0] == name).ok_or(UsageError)?;
            pair[1].parse::<u32>().map_err(|_| UsageError)
        };
        match arguments.len() {
            1 if arguments[0] == "relay" => Ok(Self::Relay),
            1 if arguments[0] == crate::sudo::RUNNER_ARGUMENT => Ok(Self::RunSudo),
            2 if arguments[0] == "report-env" => Ok(Self::ReportEnv { file: arguments[1].clone() }),
            3.. if arguments[0] == "measure-spawn" => Ok(Self::MeasureSpawn {
                count: number("measure-spawn")?,
                program: arguments[2].clone(),
                arguments: arguments[3..].to_vec(),
            }),
            6 | 7 if arguments.get(6).is_none_or(|last| last == "--native") => Ok(Self::Serve(Options {
                max_processes: number("--max-processes")?,
                disk_bytes: u64::from(number("--disk-mib")?) << 20,
                memory_bytes: u64::from(number("--memory-mib")?) << 20,
                native: arguments.len() == 7,
            })),
            _ => Err(UsageError),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<Mode> {
        Mode::parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>()).ok()
    }

    #[test]
    fn flags_come_in_any_order_and_all_are_needed() {
        let options = Options { max_processes: 3, disk_bytes: 1 << 20, memory_bytes: 2 << 20, native: false };
        assert_eq!(parse("--disk-mib 1 --memory-mib 2 --max-processes 3"), Some(Mode::Serve(options)));
        let spawn = Mode::MeasureSpawn { count: 5, program: "sh".into(), arguments: vec!["-c".into(), ":".into()] };
        assert_eq!(parse("measure-spawn 5 sh -c :"), Some(spawn));
        for line in ["", "--disk-mib 1", "measure-spawn many sh", "--disk-mib 1 --memory-mib 2 --colour 3"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
