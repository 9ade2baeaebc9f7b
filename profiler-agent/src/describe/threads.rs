//! What processes and threads are called.

use std::sync::Arc;

use profiler_common::clock::State;
use profiler_common::identity::{ProcessId, Subject};
use profiler_model::labels::{JVM, OF_A_JOB, ROLE, role};
use profiler_model::memory::OomKill;
use profiler_model::{DeadlockLink, Labels};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{PodNames, Rules, labels};
use crate::account::{Cause, Deadlock, Entry, Measure, ProcessNames, Stuck, Waker};
use crate::facts::{Processes, RuntimeFacts, Task, WaitReason};
use crate::time::Moment;

/// The `process` of kernel threads, which have no executable.
const KERNEL: &str = "[kernel]";

#[derive(Clone)]
pub struct ThreadLabeller {
    /// The labels of every series.
    pub fixed: Arc<Labels>,
    pub rules: Rules,
    pub pods: Option<PodNames>,
}

pub(super) fn process_names(processes: &Processes, id: ProcessId) -> Arc<ProcessNames> {
    let facts = processes.get(&id);
    let process = facts.map(|it| &*it.executable).filter(|name| !name.is_empty()).unwrap_or(KERNEL);
    let service = facts.and_then(|it| it.service.as_deref()).unwrap_or(process);
    Arc::new(ProcessNames { process: process.to_owned(), service: service.to_owned() })
}

/// An entry for each job that a framework has told of.
pub(super) fn job_facts(processes: &Processes) -> impl Iterator<Item = Entry> {
    processes.iter().flat_map(move |(id, process)| {
        let reports = process.runtime.reports.iter().filter(|(_, it)| !it.facts.is_empty());
        reports.map(move |(place, report)| Entry {
            process: process_names(processes, *id),
            place: *place,
            task: Arc::new(Task { labels: report.labels.clone(), ..Task::named("") }),
            state: State::Running,
            cause: None,
            measure: Measure::Facts(report.facts.clone()),
        })
    })
}

/// An entry for each thread of a deadlock.
pub(super) fn deadlocked(
    processes: &Processes,
    deadlock: &Deadlock,
    mut task_of: impl FnMut(&Subject) -> Arc<Task>,
) -> Vec<Entry> {
    let entry = |Stuck { subject, holder, stack, lock }: &Stuck| {
        let link =
            DeadlockLink { id: deadlock.id, tid: subject.own_tid, holder_tid: holder.own_tid };
        let holder = Waker { name: task_of(holder).name.as_str().into(), pod: holder.place.pod };
        Entry {
            process: process_names(processes, subject.process),
            place: subject.place,
            task: task_of(subject),
            state: State::Sleeping,
            cause: Some(Cause {
                lock: Some(*lock),
                ..Cause::new(Arc::clone(stack), Some(WaitReason::Lock))
            }),
            measure: Measure::Deadlock(link, holder),
        }
    };
    deadlock.threads.iter().map(entry).collect()
}

/// An entry for each task of a process that was killed, so that a query for any of them finds the kill.
pub(super) fn oom_kills(
    processes: &Processes,
    (victims, max_tasks): (&[(Subject, Moment)], usize),
    unix_millis: impl Fn(Moment) -> i64,
    mut task_of: impl FnMut(&Subject) -> Arc<Task>,
) -> Vec<Entry> {
    let mut told = FxHashMap::<ProcessId, (Moment, FxHashSet<Arc<Task>>)>::default();
    let entry = |(subject, at): &(Subject, Moment)| {
        let (first, tasks) =
            told.entry(subject.process).or_insert_with(|| (*at, FxHashSet::default()));
        let (time, task) = (unix_millis(*first), task_of(subject));
        (tasks.len() < max_tasks && tasks.insert(Arc::clone(&task))).then(|| Entry {
            process: process_names(processes, subject.process),
            place: subject.place,
            task,
            state: State::Running,
            cause: None,
            measure: Measure::OomKill(OomKill { pid: subject.process.pid, time }),
        })
    };
    victims.iter().filter_map(entry).collect()
}

fn is_of_a_job(labels: &Labels) -> bool {
    OF_A_JOB.iter().any(|name| labels.get(name).is_some())
}

impl ThreadLabeller {
    /// Only such a JVM is told from its namesakes. Any other that came and went would leave series behind for nothing.
    fn runs_job(&self, runtime: &RuntimeFacts) -> bool {
        let has_job = |task: &Arc<Task>| is_of_a_job(&task.labels) || self.rules.may_give_job(task);
        runtime.is_jvm && (is_of_a_job(&self.fixed) || runtime.tasks.values().any(has_job))
    }

    /// Gives a thread's task: by its runtime or else the kernel's name for it, and then by the rules.
    pub(super) fn tasks<'a>(
        &'a self,
        processes: &'a Processes,
    ) -> impl FnMut(&Subject) -> Arc<Task> {
        let applications =
            processes.iter().filter_map(|(id, it)| Some((id, it.runtime.application.as_ref()?)));
        let applications: Vec<_> = applications.collect();
        // Without a runtime a task follows from the kernel's name, which thousands of threads may share.
        let mut by_name = FxHashMap::default();
        let jvms = processes.iter().filter(|(_, it)| self.runs_job(&it.runtime)).map(|(id, _)| {
            (*id, format!("{}-{}", id.pid, (Moment(id.started) - Moment::ZERO).as_secs()))
        });
        let jvms: FxHashMap<ProcessId, String> = jvms.collect();
        move |subject| {
            let runtime = processes.get(&subject.process).map(|it| &it.runtime);
            let known = runtime.and_then(|it| it.tasks.get(subject));
            // A PID that was reused since a worker started is another's.
            let application = runtime.and_then(|it| it.ancestors).and_then(|ancestors| {
                applications.iter().find(|(id, _)| {
                    ancestors.contains(&id.pid) && id.started <= subject.process.started
                })
            });
            let find = || {
                let mut task =
                    known.map_or_else(|| Task::of_comm(&subject.comm), |task| Task::clone(task));
                for (name, value) in application.into_iter().flat_map(|(_, labels)| labels.iter()) {
                    task.labels.set(name, value);
                }
                if application.is_some() {
                    task.labels.set(ROLE, role::PYTHON);
                }
                self.rules.apply(&mut task);
                if let Some(jvm) = jvms.get(&subject.process).filter(|_| known.is_some())
                    && (task.labels.get(ROLE).is_some()
                        || is_of_a_job(&task.labels)
                        || is_of_a_job(&self.fixed))
                {
                    task.labels.set(JVM, jvm);
                }
                Arc::new(task)
            };
            if known.is_some() || application.is_some() {
                find()
            } else {
                Arc::clone(by_name.entry(subject.comm).or_insert_with(find))
            }
        }
    }

    /// Gives a thread's task and the labels that all of its series have, as far as they are known now. There are none
    /// for a thread of which the server must not learn.
    pub fn label<'a>(
        &'a self,
        processes: &'a Processes,
    ) -> impl FnMut(&Subject) -> Option<(Labels, Arc<Task>)> {
        let mut task_of = self.tasks(processes);
        move |subject| {
            let names = (process_names(processes, subject.process), task_of(subject));
            let (process, task) = match &self.pods {
                Some(pods) => pods.apply(subject.place, names)?,
                None => names,
            };
            Some((labels::of_thread(&self.fixed, &process, &task), task))
        }
    }
}
