//! Child processes that cannot outlive their owner.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use crate::wait_for;

pub(crate) const TAIL_LINES: usize = 30;
const TAIL_COLUMNS: usize = 400;
const EXIT_POLL: Duration = Duration::from_millis(10);
/// `USER_HZ`, the unit of the times in `/proc`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A program to start as a [`Process`].
///
/// Its environment holds only `PATH`, so that a developer's credentials and proxies do not reach it.
#[derive(Debug)]
#[must_use]
pub struct Program {
    name: String,
    command: Command,
}

impl Program {
    /// The program at `path`, or of that name on `PATH`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // setpriv asks the kernel for a signal at the parent's death, then becomes the program.
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "--"]).arg(path);
        command.env_clear().envs(std::env::var_os("PATH").map(|value| ("PATH", value)));
        // A group of its own lets one signal reach its children too, and leaves Ctrl-C to the owner.
        command.process_group(0).stdin(Stdio::null());
        Self { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), command }
    }

    /// Sets the name used in messages. The default is the program's file name.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.to_owned();
        self
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Adds the argument `flag=value`.
    pub fn flag(self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg([flag.as_ref(), value.as_ref()].join(OsStr::new("=")))
    }

    /// Sets an environment variable.
    pub fn env(self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(key, value)])
    }

    /// Sets environment variables.
    pub fn envs(mut self, vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.command.envs(vars);
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Starts the program, with its output and errors in a new file at `log`.
    pub fn spawn(mut self, log: impl Into<PathBuf>) -> Result<Process> {
        let log = log.into();
        let file = File::create(&log).with_context(|| format!("creating {}", log.display()))?;
        self.command.stdout(file.try_clone()?).stderr(file);
        self.start(Some(log))
    }

    /// Starts the program with this process's own output and error streams, and so with an empty log.
    pub fn spawn_attached(self) -> Result<Process> {
        self.start(None)
    }

    fn start(self, log: Option<PathBuf>) -> Result<Process> {
        let child = spawn_from_lasting_thread(self.command)
            .with_context(|| format!("starting {} through setpriv, which util-linux provides", self.name))?;
        Ok(Process { name: self.name, log, child: Mutex::new(child) })
    }
}

/// The kernel sends the parent-death signal when the spawning *thread* ends, and a runtime's threads come
/// and go. This one lasts as long as the process.
fn spawn_from_lasting_thread(command: Command) -> Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            for (mut command, reply) in jobs {
                reply.send(command.spawn()).ok();
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    JOBS.send((command, reply)).map_err(|_| anyhow!("the spawning thread has ended"))?;
    Ok(child.recv()??)
}

/// A running program. It is killed when this value is dropped, and when this process dies in any way.
///
/// A drop during a panic prints the end of the log.
#[derive(Debug)]
pub struct Process {
    name: String,
    log: Option<PathBuf>,
    child: Mutex<Child>,
}

impl Process {
    /// The process ID.
    pub fn pid(&self) -> u32 {
        self.child().id()
    }

    /// Everything that the program has printed so far.
    pub fn log(&self) -> String {
        let bytes = self.log.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The end of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let mut tail = format!("---- end of the log of {} ----", self.name);
        for line in log.lines().skip(log.lines().count().saturating_sub(TAIL_LINES)) {
            tail.push('\n');
            tail.extend(line.chars().take(TAIL_COLUMNS));
        }
        tail
    }

    /// Sends a signal. Fails if the program has exited.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child();
        ensure!(child.try_wait()?.is_none(), "{} has already exited", self.name);
        kill_process(Pid::from_child(&child), signal).with_context(|| format!("signalling {}", self.name))
    }

    /// Kills the program and its process group, and waits for the program's end.
    pub fn kill(&self) {
        let mut child = self.child();
        // Once a child is reaped, its ID may be another's.
        if matches!(child.try_wait(), Ok(None)) {
            kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
            child.kill().and_then(|()| child.wait()).ok();
        }
    }

    /// How the program ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child().try_wait().ok().flatten()
    }

    /// Waits for the program to exit.
    pub async fn wait(&self, timeout: Duration) -> Result<ExitStatus> {
        let exit = tokio::time::timeout(timeout, self.exited()).await;
        exit.map_err(|_| anyhow!("{} is still running after {timeout:?}", self.name))
    }

    /// Like [`wait_for`], but fails as soon as the program exits, and puts the log's end in the error.
    pub async fn wait_until<T>(
        &self,
        what: &str,
        timeout: Duration,
        check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = wait_for(what, timeout, check) => outcome,
            status = self.exited() => Err(anyhow!("{} ended ({status}) while waiting for {what}", self.name)),
        };
        outcome.map_err(|error| anyhow!("{error:#}\n{}", self.log_tail()))
    }

    /// The most memory that the running program has had resident (`VmHWM`), in bytes.
    pub fn peak_memory(&self) -> Result<u64> {
        self.memory("VmHWM")
    }

    /// The resident memory that is the program's alone (`RssAnon`), in bytes. The pages of its binary are not in it,
    /// as the kernel shares those and can evict them.
    pub fn private_memory(&self) -> Result<u64> {
        self.memory("RssAnon")
    }

    fn memory(&self, field: &str) -> Result<u64> {
        let status = self.read_proc("status")?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
        Ok(value.with_context(|| format!("no {field} in the process's status"))?.trim().parse::<u64>()?
            * 1024)
    }

    /// The user and system time that the running program has used, to 10 ms.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.read_proc("stat")?;
        // The name, which is the second field, may hold spaces. The times are the 14th and 15th.
        let (_, after_name) = stat.rsplit_once(')').context("no name in the process's stat")?;
        let times = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
        Ok(CLOCK_TICK * times.sum::<Result<u32, _>>()?)
    }

    async fn exited(&self) -> ExitStatus {
        loop {
            if let Some(status) = self.exit_status() {
                return status;
            }
            tokio::time::sleep(EXIT_POLL).await;
        }
    }

    fn read_proc(&self, file: &str) -> Result<String> {
        ensure!(self.exit_status().is_none(), "{} has already exited", self.name);
        let path = format!("/proc/{}/{file}", self.pid());
        fs::read_to_string(&path).with_context(|| format!("reading {path}"))
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() && self.log.is_some() {
            eprintln!("{}", self.log_tail());
        }
    }
}
