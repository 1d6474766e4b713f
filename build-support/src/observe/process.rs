//! Running other programs so that none outlives us, and none can keep us waiting for ever.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Programs that end, with all that they started, when this is dropped or this process dies.
///
/// nvcc runs its stages through a shell, so ending nvcc alone would leave them running. They get a
/// process group instead, led by a shell that waits for its input to close and then kills the group.
/// That needs no signal handler, and holds even if this process is killed outright.
pub struct Group {
    leader: Option<Child>,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        #[cfg(unix)]
        {
            use std::os::unix::process::CommandExt;
            let mut leader = Command::new("/bin/sh");
            leader
                .args(["-c", "read _; kill -s KILL 0"])
                .env_clear()
                .process_group(0);
            leader
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            Ok(Self {
                leader: Some(leader.spawn()?),
            })
        }
        // Cargo keeps its children in a job object there, which ends them with it.
        #[cfg(not(unix))]
        Ok(Self { leader: None })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        #[cfg(unix)]
        if let Some(leader) = &self.leader {
            std::os::unix::process::CommandExt::process_group(command, leader.id() as i32);
        }
        command.spawn()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // `wait` closes the leader's input first.
        if let Some(leader) = &mut self.leader {
            let _ = leader.wait();
        }
    }
}

/// What a program printed, on both streams.
pub struct Answer {
    pub status: ExitStatus,
    pub text: String,
}

impl Answer {
    /// The text if the program succeeded, and otherwise how it failed.
    pub fn success(self) -> Result<String, String> {
        if self.status.success() {
            return Ok(self.text);
        }
        match self
            .text
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
        {
            Some(line) => Err(format!("failed ({}): {line}", self.status)),
            None => Err(format!("failed ({})", self.status)),
        }
    }
}

/// No answer to a question is anywhere near this long.
const LONGEST_ANSWER: u64 = 4 << 20;

/// Runs a program that should answer at once. The error completes a sentence that starts with its name.
pub fn ask(mut command: Command, timeout: Duration) -> Result<Answer, String> {
    let cannot_run = |error: io::Error| format!("could not be run: {error}");
    let deadline = Instant::now() + timeout;
    let group = Group::new().map_err(cannot_run)?;
    let (reader, writer) = io::pipe().map_err(cannot_run)?;
    command
        .stderr(writer.try_clone().map_err(cannot_run)?)
        .stdout(writer);
    let mut child = group.spawn(&mut command).map_err(cannot_run)?;
    // The command holds the pipe's writing end, which must close for the reader to finish.
    drop(command);

    let bytes = read_until(reader, deadline);
    let mut pause = Duration::from_micros(50);
    while bytes.is_some() && Instant::now() < deadline {
        if let Some(status) = child.try_wait().map_err(cannot_run)? {
            let text = String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
            return Ok(Answer { status, text });
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    // Not waited for: a program stuck in a broken driver does not end even when killed.
    let _ = child.kill();
    Err(no_answer(timeout))
}

/// Completes a sentence about something that ran out of time.
pub fn no_answer(timeout: Duration) -> String {
    format!(
        "gave no answer in {} s (`CUDALOCK_TIMEOUT` sets the limit)",
        timeout.as_secs_f64()
    )
}

/// All that `reader` holds, if it ends by `deadline`.
pub fn read_until(reader: io::PipeReader, deadline: Instant) -> Option<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = reader.take(LONGEST_ANSWER).read_to_end(&mut bytes);
        let _ = sender.send(bytes);
    });
    receiver
        .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        .ok()
}
