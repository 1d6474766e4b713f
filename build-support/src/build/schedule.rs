//! Running compilers side by side, within Cargo's job slots and the free memory.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::model::{Finding, text};
use crate::observe::process::Group;
use crate::observe::{Env, memory};

/// How long to wait for spare slots before the first job starts. A free one comes in well under this.
const GRACE: Duration = Duration::from_millis(20);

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
pub type Work<'a, T> = dyn Fn(usize, usize, &Group) -> Result<T, Finding> + Sync + 'a;

enum Event<T> {
    Token(std::io::Result<jobserver::Acquired>),
    Done {
        index: usize,
        threads: usize,
        result: thread::Result<Result<T, Finding>>,
    },
}

/// The right to run threads: one of our own, and one for each token from Cargo's jobserver.
struct Slots {
    helper: Option<jobserver::HelperThread>,
    tokens: Vec<jobserver::Acquired>,
    requested: usize,
    own: usize,
}

impl Slots {
    fn new<T: Send + 'static>(env: &Env, events: Sender<Event<T>>) -> Self {
        static CLIENT: OnceLock<Option<jobserver::Client>> = OnceLock::new();
        // SAFETY: Cargo passed these descriptors for this use, and nothing else of ours closes them.
        let client = CLIENT
            .get_or_init(|| unsafe { jobserver::Client::from_env() })
            .clone();
        let helper = client.and_then(|it| {
            it.into_helper_thread(move |token| drop(events.send(Event::Token(token))))
                .ok()
        });
        // Other build systems run build scripts with no jobserver.
        let jobs = env
            .untracked("NUM_JOBS")
            .and_then(|it| text::number(it.to_str()?));
        let own = jobs
            .filter(|_| helper.is_none())
            .map_or(1, |it| it.max(1) as usize);
        Self {
            helper,
            tokens: Vec::new(),
            requested: 0,
            own,
        }
    }

    fn count(&self) -> usize {
        self.own + self.tokens.len()
    }

    /// Asks for tokens, or gives them back, so as to have `wanted` slots.
    fn aim_for(&mut self, wanted: usize) {
        self.tokens.truncate(wanted.saturating_sub(self.own));
        while let Some(helper) = self
            .helper
            .as_ref()
            .filter(|_| self.count() + self.requested < wanted)
        {
            helper.request_token();
            self.requested += 1;
        }
    }

    fn receive(&mut self, token: std::io::Result<jobserver::Acquired>) {
        // After a failure the request stays counted, so that it is not made again and again.
        if let Ok(token) = token {
            self.requested -= 1;
            self.tokens.push(token);
        }
    }
}

/// Runs every job, the longest first. The first failure ends the others.
pub fn run<T: Send + 'static>(
    env: &Env,
    jobs: &[Estimate],
    work: &Work<T>,
) -> Result<Vec<T>, Finding> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let mut order: Vec<usize> = (0..jobs.len()).collect();
    order.sort_by(|&a, &b| jobs[b].seconds.total_cmp(&jobs[a].seconds));
    let mut pending = VecDeque::from(order);
    let group = Group::new().context("cannot start a shell to watch over the compilers")?;
    let (sender, events) = mpsc::channel();
    let mut slots = Slots::new(env, sender.clone());
    let budget = memory::available(env).unwrap_or(u64::MAX);
    let mut results: Vec<Option<T>> = jobs.iter().map(|_| None).collect();

    let useful =
        |pending: &VecDeque<usize>| pending.iter().map(|&it| jobs[it].width).sum::<usize>();
    slots.aim_for(useful(&pending));
    if jobs.iter().any(|it| it.width > 1) {
        gather(&mut slots, &events, jobs.len());
    }

    thread::scope(|scope| {
        let (mut busy, mut memory) = (0, 0);
        while busy > 0 || !pending.is_empty() {
            let mut short_of_memory = false;
            while let Some(&index) = pending.front().filter(|_| slots.count() > busy) {
                let job = jobs[index];
                let affordable = (budget.saturating_sub(memory) / job.memory.max(1))
                    .min(job.width as u64) as usize;
                short_of_memory = affordable == 0 && busy > 0;
                if short_of_memory {
                    break;
                }
                // Only slots that no waiting job could take are spare.
                let spare = (slots.count() - busy).saturating_sub(pending.len());
                let threads = (1 + spare.div_ceil(pending.len())).min(affordable).max(1);
                pending.pop_front();
                (busy, memory) = (busy + threads, memory + job.memory * threads as u64);
                let (sender, group) = (sender.clone(), &group);
                scope.spawn(move || {
                    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                        work(index, threads, group)
                    }));
                    drop(sender.send(Event::Done {
                        index,
                        threads,
                        result,
                    }));
                });
            }
            slots.aim_for(if short_of_memory {
                busy
            } else {
                busy + useful(&pending)
            });
            match events.recv().context("a compiler's thread was lost")? {
                Event::Token(token) => slots.receive(token),
                Event::Done {
                    index,
                    threads,
                    result,
                } => {
                    (busy, memory) = (busy - threads, memory - jobs[index].memory * threads as u64);
                    let result = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    results[index] = Some(result.inspect_err(|_| group.end())?);
                }
            }
        }
        Ok(results.into_iter().flatten().collect())
    })
}

/// Takes the tokens that are free now. Unless there is one for every job, none will be spare, so the
/// wait ends at the first lull.
fn gather<T>(slots: &mut Slots, events: &Receiver<Event<T>>, jobs: usize) {
    let deadline = Instant::now() + GRACE;
    while slots.requested > 0 {
        let patience = if slots.count() >= jobs {
            deadline.saturating_duration_since(Instant::now())
        } else {
            GRACE / 4
        };
        match events.recv_timeout(patience) {
            Ok(Event::Token(token)) => slots.receive(token),
            _ => break,
        }
    }
}
