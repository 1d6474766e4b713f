//! The loop that hands out job slots, starts tasks, waits for them, and shows a long build's progress.

use std::fs::{self, File};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use jobserver::{Acquired, Client, HelperThread};

use super::queue::{Estimate, Next, Queue, Running, Task};
use crate::model::{Finding, text};
use crate::system::process::{self, Group, parent_id};
use crate::system::{Env, machine};

/// How long to wait for each free token where the system cannot say at once whether there is one.
const TOKEN_WAIT: Duration = Duration::from_millis(10);

/// How often to look again at the free memory, which other programs change too.
const MEMORY_CHECK: Duration = Duration::from_secs(1);

enum Event {
    Token(io::Result<jobserver::Acquired>),
    /// The task on the thread with this number has ended.
    Done(usize),
}

/// Ends the compilers when the scheduler returns or panics. `thread::scope` would otherwise wait
/// for them to finish.
struct EndGroupOnDrop<'a>(&'a Group);

impl Drop for EndGroupOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Runs the jobs, each given by its first task, and returns their failures. The end of the build tool
/// ends them all, since the next build would have to wait for them.
pub fn run(
    env: &Env,
    slots: &JobSlots,
    jobs: Vec<(Estimate, Task)>,
    mut terminal: Option<Terminal>,
) -> anyhow::Result<Vec<Finding>> {
    let parent = parent_id();
    let group = &Group::new().context("cannot start a shell to watch over the compilers")?;
    let (sender, events) = mpsc::channel();
    let token_sender = sender.clone();
    let mut slots = HeldSlots::new(slots, move |token| {
        drop(token_sender.send(Event::Token(token)))
    });
    let mut queue = Queue::new(jobs);
    // Running compilers may not have reached their peak yet. So a new task must fit both in the memory
    // that is free at that moment and in the initial budget less the running tasks' estimates.
    let free_memory = || machine::available_memory(env).unwrap_or(u64::MAX);
    let budget = free_memory();

    let wanted = queue.wanted_slots(budget);
    if !slots.take_free_tokens(wanted) {
        wait_for_free_tokens(&mut slots, &events, wanted);
    }
    thread::scope(|scope| {
        let _guard = EndGroupOnDrop(group);
        let mut threads: Vec<Option<(Running, thread::ScopedJoinHandle<Next>)>> = Vec::new();
        while !queue.is_done() {
            anyhow::ensure!(
                parent_id() == parent,
                "the build tool that started this script has ended"
            );
            let free = free_memory();
            let usable_memory = |queue: &Queue| budget.saturating_sub(queue.memory()).min(free);
            slots.take_free_tokens(queue.wanted_slots(usable_memory(&queue)));
            while let Some((running, task)) = queue.start_next(slots.count(), usable_memory(&queue))
            {
                let (sender, number) = (sender.clone(), threads.len());
                let thread = scope.spawn(move || {
                    let next = panic::catch_unwind(AssertUnwindSafe(|| (task.work)(group)));
                    let _ = sender.send(Event::Done(number));
                    next.unwrap_or_else(|panic| panic::resume_unwind(panic))
                });
                threads.push(Some((running, thread)));
            }
            // A slot that is still idle here is waiting for memory or for an earlier stage. Release
            // it, so that Cargo can use it for other work meanwhile.
            let has_idle_slots = slots.count() > queue.running.len();
            slots.request_or_release(if has_idle_slots {
                queue.running.len()
            } else {
                queue.wanted_slots(usable_memory(&queue))
            });
            if let Some(terminal) = &mut terminal {
                terminal.show(&queue);
            }

            for event in events
                .recv_timeout(MEMORY_CHECK)
                .into_iter()
                .chain(events.try_iter())
            {
                match event {
                    Event::Token(token) => slots.receive(token),
                    Event::Done(number) => {
                        let (running, thread) = threads[number].take().expect("a task ends once");
                        let next = thread
                            .join()
                            .unwrap_or_else(|panic| panic::resume_unwind(panic));
                        queue.finish(&running, next);
                    }
                }
            }
        }
        Ok(())
    })?;
    Ok(queue.into_failures())
}

/// Asks for one token after another until one does not come. No task may be running yet.
fn wait_for_free_tokens(slots: &mut HeldSlots, events: &Receiver<Event>, wanted: usize) {
    while slots.count() < wanted {
        slots.request_or_release(wanted);
        match events.recv_timeout(TOKEN_WAIT) {
            Ok(Event::Token(token)) => slots.receive(token),
            _ => break,
        }
    }
}

/// How many compilers a caller lets run at once.
#[derive(Clone, Debug)]
pub enum JobSlots {
    /// One slot, plus one for each token acquired from this jobserver.
    Shared(Client),
    Fixed(usize),
}

/// The slots that are held at the moment.
pub struct HeldSlots {
    jobserver: Option<(Client, HelperThread)>,
    tokens: Vec<Acquired>,
    has_pending_request: bool,
    slots_without_token: usize,
}

impl HeldSlots {
    /// A helper thread calls `deliver` with each requested token. Pass that token to [`Self::receive`].
    pub fn new(
        slots: &JobSlots,
        deliver: impl FnMut(io::Result<Acquired>) + Send + 'static,
    ) -> Self {
        let (slots_without_token, jobserver) = match slots {
            JobSlots::Fixed(count) => (*count, None),
            JobSlots::Shared(client) => {
                let helper = client.clone().into_helper_thread(deliver).ok();
                (1, helper.map(|helper| (client.clone(), helper)))
            }
        };
        Self {
            jobserver,
            tokens: Vec::new(),
            has_pending_request: false,
            slots_without_token: slots_without_token.max(1),
        }
    }

    pub fn count(&self) -> usize {
        self.slots_without_token + self.tokens.len()
    }

    /// Takes the tokens that are free, up to `wanted` slots in all. Returns `false` if this system
    /// cannot acquire a token without blocking.
    pub fn take_free_tokens(&mut self, wanted: usize) -> bool {
        let Some((client, _)) = &self.jobserver else {
            return true;
        };
        while self.count() < wanted {
            match client.try_acquire() {
                Ok(Some(token)) => self.tokens.push(token),
                Ok(None) => break,
                Err(_) => return false,
            }
        }
        true
    }

    /// Asks for a token, or gives some back, so as to have `wanted` slots.
    pub fn request_or_release(&mut self, wanted: usize) {
        self.tokens
            .truncate(wanted.saturating_sub(self.slots_without_token));
        let Some((_, helper)) = &self.jobserver else {
            return;
        };
        // A request cannot be cancelled and takes a token that another job could use, so only one is
        // pending at a time.
        if !self.has_pending_request && self.count() < wanted {
            helper.request_token();
            self.has_pending_request = true;
        }
    }

    pub fn receive(&mut self, token: io::Result<Acquired>) {
        // After a failure the request stays open, so that it is not made again and again.
        if let Ok(token) = token {
            self.has_pending_request = false;
            self.tokens.push(token);
        }
    }
}

/// A shorter build shows nothing.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

/// The terminal of the build tool, which captures this process's own output.
pub struct Terminal {
    file: File,
    start: Instant,
    has_line: bool,
}

impl Terminal {
    /// `/dev/tty` would not do: an editor in a terminal has one too, and must not be drawn over.
    pub fn of_build_tool(env: &Env) -> Option<Self> {
        if env.untracked("TERM")? == "dumb" || env.untracked("CI").is_some() {
            return None;
        }
        let path = fs::read_link(format!("/proc/{}/fd/2", process::parent_id())).ok()?;
        let is_terminal = path.starts_with("/dev/pts") || path.to_str()?.starts_with("/dev/tty");
        Some(Self {
            file: is_terminal.then(|| File::options().write(true).open(path).ok())??,
            start: Instant::now(),
            has_line: false,
        })
    }

    pub(super) fn show(&mut self, queue: &Queue) {
        let elapsed = self.start.elapsed();
        if elapsed >= QUIET_PERIOD {
            // Wrapping is off while the line is written, so a long one is cut at the edge.
            let line = text::safe(line(queue, elapsed));
            let _ = (self.file).write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h\r").as_bytes());
            self.has_line = true;
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.has_line {
            let _ = self.file.write_all(b"\r\x1b[K");
        }
    }
}

fn line(queue: &Queue, elapsed: Duration) -> String {
    let (finished, total, part_done) = queue.progress();
    let time = match (elapsed.as_secs_f64() * (1.0 - part_done) / part_done).ceil() {
        // Too little is done to tell the pace by.
        _ if part_done < 0.05 => String::new(),
        seconds @ ..100.0 => format!(", about {seconds} s left"),
        seconds => format!(", about {} min left", (seconds / 60.0).round()),
    };
    let running = text::join(queue.running.iter().map(|task| &task.name), ", ");
    format!("    cudalock {finished}/{total} files{time}: {running}")
}

#[cfg(test)]
mod tests {
    use super::super::queue::tests::job;
    use super::*;

    #[test]
    fn the_time_left_follows_the_pace_so_far() {
        let mut queue = Queue::new(vec![job("a.cu", 3.0), job("b.cu", 1.0)]);
        let (first, _) = queue.start_next(1, 0).unwrap();
        let after = |queue: &Queue, seconds| line(queue, Duration::from_secs(seconds));
        assert_eq!(after(&queue, 5), "    cudalock 0/2 files: a.cu");
        queue.finish(&first, Ok(Vec::new()));
        queue.start_next(1, 0);
        assert!(after(&queue, 30).ends_with("1/2 files, about 10 s left: b.cu"));
        assert!(after(&queue, 900).contains("about 5 min left"));
    }

    #[cfg(unix)]
    #[test]
    fn a_panic_ends_the_other_compilers() {
        let (running, ended) = (&std::sync::Barrier::new(2), &std::sync::OnceLock::new());
        let jobs = [0, 1].map(|index| {
            let (estimate, mut task) = job("", 1.0);
            task.work = Box::new(move |group| {
                let forever = || group.spawn(std::process::Command::new("sleep").arg("100"));
                let child = (index == 0).then(forever);
                running.wait();
                let status = child.expect("a bug in job 1").unwrap().wait().unwrap();
                ended.set(status).unwrap();
                Ok(Vec::new())
            });
            (estimate, task)
        });
        let env = Env::new([], ".".into());
        let run = AssertUnwindSafe(|| run(&env, &JobSlots::Fixed(2), jobs.into(), None));
        assert!(panic::catch_unwind(run).is_err());
        assert!(!ended.get().unwrap().success());
    }
}
