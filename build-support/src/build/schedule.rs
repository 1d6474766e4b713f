//! Running compilers side by side, within Cargo's job slots and the free memory.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use anyhow::Context;

use crate::model::{Finding, order, text};
use crate::observe::process::Group;
use crate::observe::{Env, Mailbox, memory};

/// How long to wait for each free token where the system cannot say at once whether there is one.
const GRACE: Duration = Duration::from_millis(10);

/// How often to look again at the free memory, which other programs change too.
const MEMORY_CHECK: Duration = Duration::from_secs(1);

/// What a job is expected to take.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub seconds: f64,
    /// How many threads it could use.
    pub width: usize,
    /// Bytes for each thread.
    pub memory: u64,
}

/// Does job `index` with so many threads, starting its programs in the group.
pub type Work<'a> = dyn Fn(usize, usize, &Group) -> Result<(), Finding> + Sync + 'a;

enum Event {
    Token(io::Result<jobserver::Acquired>),
    Done {
        index: usize,
        threads: usize,
        result: thread::Result<Result<(), Finding>>,
    },
}

/// The right to run threads: one of our own, and one for each token from Cargo's jobserver.
struct Slots {
    jobserver: Option<(jobserver::Client, jobserver::HelperThread)>,
    tokens: Vec<jobserver::Acquired>,
    requested: usize,
    own: usize,
}

impl Slots {
    fn new(env: &Env, events: Arc<Mailbox<Event>>) -> Self {
        static CLIENT: OnceLock<Option<jobserver::Client>> = OnceLock::new();
        // SAFETY: Cargo passed these descriptors for this use, and nothing else of ours closes them.
        let client = CLIENT.get_or_init(|| unsafe { jobserver::Client::from_env() });
        // Other build systems run build scripts with no jobserver.
        let jobs = env.untracked("NUM_JOBS").filter(|_| client.is_none());
        let jobs = jobs.and_then(|it| text::number(it.to_str()?));
        let with_helper = |client: jobserver::Client| {
            let post = move |token| events.post(Event::Token(token));
            Some((client.clone(), client.into_helper_thread(post).ok()?))
        };
        Self {
            jobserver: client.clone().and_then(with_helper),
            tokens: Vec::new(),
            requested: 0,
            own: jobs.map_or(1, |it| it.max(1) as usize),
        }
    }

    fn count(&self) -> usize {
        self.own + self.tokens.len()
    }

    /// Takes the tokens that are free now, up to `wanted` slots. Says whether this system can do that.
    fn take_free(&mut self, wanted: usize) -> bool {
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

    /// Asks for tokens, or gives them back, so as to have `wanted` slots.
    fn aim_for(&mut self, wanted: usize) {
        self.tokens.truncate(wanted.saturating_sub(self.own));
        let Some((_, helper)) = &self.jobserver else {
            return;
        };
        // Each request is a claim on a token that a rustc could have, so there is one at a time.
        if self.requested == 0 && self.count() < wanted {
            helper.request_token();
            self.requested = 1;
        }
    }

    fn receive(&mut self, token: io::Result<jobserver::Acquired>) {
        // After a failure the request stays counted, so that it is not made again and again.
        if let Ok(token) = token {
            self.requested -= 1;
            self.tokens.push(token);
        }
    }
}

/// Which jobs wait, and what the running ones take.
struct Queue<'a> {
    jobs: &'a [Estimate],
    /// The longest is last.
    waiting: Vec<usize>,
    threads: usize,
    memory: u64,
}

impl<'a> Queue<'a> {
    fn new(jobs: &'a [Estimate]) -> Self {
        let mut waiting: Vec<usize> = (0..jobs.len()).rev().collect();
        order::sort_by(&mut waiting, |&a, &b| {
            jobs[a].seconds.total_cmp(&jobs[b].seconds)
        });
        Self {
            jobs,
            waiting,
            threads: 0,
            memory: 0,
        }
    }

    /// How many threads of the next job fit in `room` bytes. One always runs.
    fn affordable(&self, room: u64) -> usize {
        let Some(&next) = self.waiting.last() else {
            return 0;
        };
        let job = self.jobs[next];
        let fitting = (room / job.memory.max(1)).min(job.width as u64) as usize;
        fitting.max(usize::from(self.threads == 0))
    }

    /// How many slots could be put to use now.
    fn demand(&self, room: u64) -> usize {
        if self.affordable(room) == 0 {
            return self.threads;
        }
        let widths = self.waiting.iter().map(|&it| self.jobs[it].width.max(1));
        self.threads + widths.sum::<usize>()
    }

    /// The next job and its threads, if it can start.
    fn start(&mut self, slots: usize, room: u64) -> Option<(usize, usize)> {
        let free = slots.saturating_sub(self.threads);
        // Only slots that no waiting job could take are spare.
        let share = free.div_ceil(self.waiting.len().max(1));
        let threads = share.min(self.affordable(room));
        if threads == 0 {
            return None;
        }
        let index = self.waiting.pop()?;
        self.threads += threads;
        self.memory += self.jobs[index].memory * threads as u64;
        Some((index, threads))
    }

    fn finish(&mut self, index: usize, threads: usize) {
        self.threads -= threads;
        self.memory -= self.jobs[index].memory * threads as u64;
    }
}

/// Ends the compilers when the scheduler leaves, by whatever way, so that nothing waits for them.
struct EndOnExit<'a>(&'a Group);

impl Drop for EndOnExit<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Runs every job, the longest first. The first failure ends the others.
pub fn run(env: &Env, jobs: &[Estimate], work: &Work) -> Result<(), Finding> {
    let group = Group::new().context("cannot start a shell to watch over the compilers")?;
    let events = Arc::new(Mailbox::default());
    let mut slots = Slots::new(env, events.clone());
    let mut queue = Queue::new(jobs);
    // Running compilers have yet to reach their peak, so what is free now is only one of two limits.
    let free_memory = || memory::available(env).unwrap_or(u64::MAX);
    let budget = free_memory();
    let room = |queue: &Queue| budget.saturating_sub(queue.memory).min(free_memory());

    let wanted = queue.demand(budget);
    if !slots.take_free(wanted) {
        gather(&mut slots, &events, wanted);
    }
    thread::scope(|scope| {
        let _guard = EndOnExit(&group);
        while queue.threads > 0 || !queue.waiting.is_empty() {
            slots.take_free(queue.demand(room(&queue)));
            while let Some((index, threads)) = queue.start(slots.count(), room(&queue)) {
                let (events, group) = (&events, &group);
                scope.spawn(move || {
                    let job = AssertUnwindSafe(|| work(index, threads, group));
                    events.post(Event::Done {
                        index,
                        threads,
                        result: panic::catch_unwind(job),
                    });
                });
            }
            let is_short = slots.count() > queue.threads;
            slots.aim_for(if is_short {
                queue.threads
            } else {
                queue.demand(room(&queue))
            });
            for event in events.collect(MEMORY_CHECK) {
                match event {
                    Event::Token(token) => slots.receive(token),
                    Event::Done {
                        index,
                        threads,
                        result,
                    } => {
                        queue.finish(index, threads);
                        result.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
                    }
                }
            }
        }
        Ok(())
    })
}

/// Takes the tokens that are free now by asking for one after another, until one does not come.
fn gather(slots: &mut Slots, events: &Mailbox<Event>, wanted: usize) {
    while slots.count() < wanted {
        slots.aim_for(wanted);
        match events.collect(GRACE).pop() {
            Some(Event::Token(token)) => slots.receive(token),
            _ => break,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(seconds: f64, width: usize) -> Estimate {
        Estimate {
            seconds,
            width,
            memory: 10,
        }
    }

    /// The jobs that start at once, with their threads.
    fn started(jobs: &[Estimate], slots: usize, memory: u64) -> Vec<(usize, usize)> {
        let mut queue = Queue::new(jobs);
        std::iter::from_fn(|| queue.start(slots, memory.saturating_sub(queue.memory))).collect()
    }

    #[test]
    fn only_spare_slots_become_threads() {
        let jobs = [job(1.0, 6), job(3.0, 6), job(1.0, 6)];
        assert_eq!(started(&jobs, 2, 1000), [(1, 1), (0, 1)]);
        assert_eq!(started(&jobs, 4, 1000), [(1, 2), (0, 1), (2, 1)]);
        assert_eq!(started(&jobs, 64, 1000), [(1, 6), (0, 6), (2, 6)]);
    }

    #[test]
    fn memory_caps_threads_but_never_stops_the_build() {
        let jobs = [job(2.0, 6), job(1.0, 6)];
        assert_eq!(started(&jobs, 64, 35), [(0, 3)]);
        assert_eq!(started(&jobs, 64, 0), [(0, 1)]);
    }

    #[cfg(unix)]
    #[test]
    fn a_panic_ends_the_other_compilers() {
        let two = [("NUM_JOBS".into(), "2".into())];
        let (running, ended) = (std::sync::Barrier::new(2), OnceLock::new());
        let work = |index, _, group: &Group| {
            let forever = || group.spawn(std::process::Command::new("sleep").arg("100"));
            let child = (index == 0).then(forever);
            running.wait();
            let status = child.expect("a bug in job 1").unwrap().wait().unwrap();
            ended.set(status).unwrap();
            Ok(())
        };
        let env = Env::new(two, ".".into());
        let run = AssertUnwindSafe(|| run(&env, &[job(2.0, 1), job(1.0, 1)], &work));
        assert!(panic::catch_unwind(run).is_err());
        assert!(!ended.get().unwrap().success());
    }
}
