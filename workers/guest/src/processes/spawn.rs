//! Starts a process in the way of `vfork`, since copying an address space costs milliseconds in gVisor.
//!
//! Until it calls `execve`, the child runs in the agent's memory while the calling thread sleeps. It therefore makes
//! only raw system calls on data prepared beforehand: it never allocates, locks or panics, and it avoids the C
//! library's `setuid` family, which would change every thread of the agent. All signals are blocked in the agent and
//! none has a handler, so no other code can run in the child.
#![allow(unsafe_code)]

use std::{
    convert::Infallible,
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs::File,
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    sync::LazyLock,
};

use nix::{errno::Errno, unistd::Pid};

use super::{
    launch::{Launch, Program},
    stdio::ChildStdio,
};

const STACK_BYTES: usize = 32 << 10;

/// Older releases of gVisor answer every open of `/dev/tty` with `EIO`. A working one tells the agent, which has no
/// terminal, `ENXIO`.
static DEV_TTY_IS_BROKEN: LazyLock<bool> =
    LazyLock::new(|| File::open("/dev/tty").is_err_and(|error| error.raw_os_error() == Some(libc::EIO)));

/// The step at which a spawn failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Fork,
    Prepare,
    BecomeUser,
    EnterDirectory,
    Execute,
}

#[derive(Debug, Clone, Copy)]
pub struct Failure {
    pub step: Step,
    pub errno: Errno,
}

impl Failure {
    /// What a shell would exit with.
    pub fn exit_code(self) -> c_int {
        if self.errno == Errno::ENOENT { 127 } else { 126 }
    }
}

pub struct Spawned {
    pub pid: Pid,
    /// Set if the process could not run its program, and has exited with [`Failure::exit_code`].
    pub failure: Option<Failure>,
}

/// What replaces the limits that a process would inherit.
pub struct Limits {
    /// Soft and hard.
    pub processes: Option<[u32; 2]>,
    /// See [`super::marks`].
    pub mark: Option<u64>,
}

/// Starts the leader of a new session. `cgroup` is the `cgroup.procs` file that it joins.
pub fn spawn(
    launch: &Launch,
    stdio: &ChildStdio,
    cgroup: Option<BorrowedFd>,
    limits: &Limits,
) -> Result<Spawned, Failure> {
    #[repr(align(16))]
    struct Stack(#[expect(dead_code, reason = "only the child uses it")] [u8; STACK_BYTES]);

    let mut child = Child {
        launch,
        stdio,
        cgroup,
        process_limit: limits.processes.map(|limit| limit.map(u64::from)),
        mark: limits.mark.map(|mark| [mark; 2]),
        replace_dev_tty: matches!(stdio, ChildStdio::Terminal { .. }) && *DEV_TTY_IS_BROKEN,
        plain: launch.plain.as_ref().map(Prepared::new),
        program: Prepared::new(&launch.program),
        failure: None,
    };
    let mut stack = MaybeUninit::<Stack>::uninit();
    let top = stack.as_mut_ptr().wrapping_add(1).cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: `CLONE_VFORK` suspends this thread until the child has left this address space, so `stack` and `child`
    // outlive its use of them and nothing else touches them. The stack is aligned, and far larger than `enter` needs.
    let pid = unsafe { libc::clone(enter, top, flags, (&raw mut child).cast()) };
    let pid = Errno::result(pid).map_err(|errno| Failure { step: Step::Fork, errno })?;
    match child.failure {
        Some(failure) if failure.step != Step::Execute => Err(failure),
        failure => Ok(Spawned { pid: Pid::from_raw(pid), failure }),
    }
}

/// The arguments of `execve`.
struct Prepared<'a> {
    candidates: &'a [CString],
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
}

struct Child<'a> {
    launch: &'a Launch,
    stdio: &'a ChildStdio,
    cgroup: Option<BorrowedFd<'a>>,
    /// Soft and hard.
    process_limit: Option<[u64; 2]>,
    mark: Option<[u64; 2]>,
    replace_dev_tty: bool,
    plain: Option<Prepared<'a>>,
    program: Prepared<'a>,
    failure: Option<Failure>,
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its own `Child`, and sleeps for as long as this runs.
    let child = unsafe { &mut *child.cast::<Child>() };
    let Err(failure) = child.run();
    child.failure = Some(failure);
    failure.exit_code()
}

/// A raw system call, with each argument widened to a register.
macro_rules! call {
    ($step:ident, $number:ident $(, $argument:expr)*) => {
        Errno::result(libc::syscall(libc::$number $(, $argument as usize)*))
            .map_err(|errno| Failure { step: Step::$step, errno })
    };
}

impl Child<'_> {
    fn run(&self) -> Result<Infallible, Failure> {
        let Launch { user, cwd, .. } = self.launch;
        let no_signals = 0_u64;
        // SAFETY: each pointer is to memory that `self` or this frame keeps alive, is passed with its true length or
        // ends in NUL, and is only read. The descriptors and ids that change are the child's own copies.
        unsafe {
            call!(Prepare, SYS_setsid)?;
            if let Some(cgroup) = self.cgroup {
                call!(Prepare, SYS_write, cgroup.as_raw_fd(), c"0".as_ptr(), 1)?;
            }
            if let Some(limit) = &self.process_limit {
                // The inherited limit will do if the runtime allows no more.
                let _ = call!(Prepare, SYS_prlimit64, 0, libc::RLIMIT_NPROC, limit.as_ptr(), 0);
            }
            if let Some(mark) = &self.mark {
                call!(Prepare, SYS_prlimit64, 0, libc::RLIMIT_LOCKS, mark.as_ptr(), 0)?;
            }
            let sources = match self.stdio {
                ChildStdio::Pipes(fds) => fds.each_ref(),
                ChildStdio::Terminal { fd, path } => {
                    call!(Prepare, SYS_ioctl, fd.as_raw_fd(), libc::TIOCSCTTY, 0)?;
                    if self.replace_dev_tty {
                        // Most programs manage without it, so the command runs either way.
                        let _ = cover_dev_tty(path);
                    }
                    [fd; 3]
                }
            };
            for (target, source) in sources.into_iter().enumerate() {
                call!(Prepare, SYS_dup3, source.as_raw_fd(), target, 0)?;
            }
            call!(BecomeUser, SYS_setgroups, user.groups.len(), user.groups.as_ptr())?;
            call!(BecomeUser, SYS_setresgid, user.gid, user.gid, user.gid)?;
            // Leaving root clears the capabilities.
            call!(BecomeUser, SYS_setresuid, user.uid, user.uid, user.uid)?;
            call!(EnterDirectory, SYS_chdir, cwd.as_ptr())?;
            call!(Prepare, SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const no_signals, 0, size_of::<u64>())?;
        }
        if let Some(plain) = &self.plain {
            // If this fails, the shell says why, or runs the file as a script.
            plain.execute();
        }
        Err(Failure { step: Step::Execute, errno: self.program.execute() })
    }
}

impl<'a> Prepared<'a> {
    fn new(Program { candidates, argv, env }: &'a Program) -> Self {
        let pointers =
            |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Self { candidates, argv: pointers(argv), env: pointers(env) }
    }

    /// Returns only if no candidate could be run, with the most telling reason.
    fn execute(&self) -> Errno {
        let mut reason = Errno::ENOENT;
        for program in self.candidates {
            // SAFETY: `argv` and `env` end in a null pointer, and point to strings that the borrowed `Program` keeps alive.
            unsafe { libc::syscall(libc::SYS_execve, program.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
            match Errno::last() {
                Errno::ENOENT | Errno::ENOTDIR => {}
                Errno::EACCES => reason = Errno::EACCES,
                errno => return errno,
            }
        }
        reason
    }
}

/// Mounts the terminal over `/dev/tty`, in a mount namespace that only this command and its children see.
fn cover_dev_tty(terminal: &CStr) -> Result<(), Failure> {
    // SAFETY: the paths end in NUL and outlive the calls, which only read them.
    unsafe {
        call!(Prepare, SYS_unshare, libc::CLONE_NEWNS)?;
        call!(Prepare, SYS_mount, terminal.as_ptr(), c"/dev/tty".as_ptr(), 0, libc::MS_BIND, 0).map(drop)
    }
}
