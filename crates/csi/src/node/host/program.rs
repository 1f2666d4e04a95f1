//! Other programs, each with a deadline.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// How much of a program's output goes into a message.
const SHOWN: usize = 300;

pub struct HostProgram<'a> {
    pub name: &'static str,
    pub arguments: Vec<OsString>,
    /// Its standard input.
    pub secret: Option<&'a SecretString>,
    pub deadline: Duration,
}

#[derive(Default)]
pub struct ProgramOutput {
    pub code: i32,
    pub out: String,
    pub errors: String,
}

impl<'a> HostProgram<'a> {
    pub fn new(name: &'static str, deadline: Duration) -> Self {
        Self { name, arguments: Vec::new(), secret: None, deadline }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn reading(self, secret: &'a SecretString) -> Self {
        Self { secret: Some(secret), ..self }
    }

    /// Runs the program and blocks until it ends. Call it only on one of tokio's blocking threads.
    pub(super) fn run(&self) -> io::Result<ProgramOutput> {
        let late =
            |_| io::Error::new(ErrorKind::TimedOut, format!("it was killed after {:?}", self.deadline));
        let running = async { tokio::time::timeout(self.deadline, self.output()).await };
        tokio::runtime::Handle::current().block_on(running).map_err(late)?
    }

    async fn output(&self) -> io::Result<ProgramOutput> {
        let mut command = Command::new(self.name);
        // From a container, cryptsetup would wait for ever for udev's answer.
        command.args(&self.arguments).envs([("LC_ALL", "C"), ("DM_DISABLE_UDEV", "1")]).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::other("it is not on PATH; add it to the node plugin's image"),
            _ => error,
        })?;
        let input = child.stdin.take();
        let feed = async {
            if let Some((mut input, secret)) = input.zip(self.secret) {
                // Fails only if the program has stopped reading, and then its status says why.
                _ = input.write_all(secret.expose_secret().as_bytes()).await;
            }
        };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().ok_or_else(|| {
            io::Error::other(format!("it ended with {}; check the container's memory limit", output.status))
        })?;
        Ok(ProgramOutput { code, out: text(&output.stdout), errors: text(&output.stderr) })
    }
}

impl ProgramOutput {
    /// The status, and the start of what it said, on one line.
    pub fn complaint(&self) -> String {
        let words: Vec<_> = self.errors.split_whitespace().chain(self.out.split_whitespace()).collect();
        format!("exit status {}: {}", self.code, words.join(" ").chars().take(SHOWN).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::spawn_blocking;

    use super::*;

    #[tokio::test]
    async fn a_secret_arrives_unchanged_on_standard_input() {
        let secret = SecretString::from(" pass\nphrase\n");
        let echo = move || HostProgram::new("cat", Duration::from_secs(60)).reading(&secret).run();
        assert_eq!(spawn_blocking(echo).await.unwrap().unwrap().out, " pass\nphrase\n");
    }

    #[tokio::test]
    async fn a_program_that_hangs_is_given_up() {
        let hang = || HostProgram::new("sleep", Duration::from_millis(50)).arg("600").run();
        assert_eq!(spawn_blocking(hang).await.unwrap().err().unwrap().kind(), ErrorKind::TimedOut);
    }
}
