//! The reconciler against a model of a cloud in which a repeated create makes a second object.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Code;
use crate::cloud::{CloudError, ErrorKind, Reason};

const PERIOD: Duration = Duration::from_secs(30);
const START: Timestamp = Timestamp::UNIX_EPOCH;
const DESIRED: [u8; 2] = [0, 1];

#[derive(Clone, Copy, Debug)]
enum Event {
    BeginRead {
        is_routine: bool,
    },
    /// Finishes any one of the reads under way, so that reads can end out of order.
    EndRead(usize),
    FailRead(usize),
    Plan,
    EndWrite(Answer),
    SomeoneDeletes,
    ChangeSpec,
    Restart {
        write_arrives: bool,
    },
    Pass(Duration),
}

#[derive(Clone, Copy, Debug)]
enum Answer {
    Accepted,
    /// The write took effect, and the caller is told that it failed.
    Lost,
    Failed,
    Refused,
}

struct Model {
    reconciler: Reconciler<Vec<u8>>,
    now: Timestamp,
    cloud: Vec<u8>,
    reads: Vec<Read<Vec<u8>>>,
    write: Option<u8>,
    writes: usize,
}

fn creation(object: u8) -> CloudChange {
    CloudChange::add(object.to_string(), "create it")
}

fn unshared(changes: &[CloudChange]) -> Planned<'_> {
    Planned { changes, awaits_cloud: false, lock: Lock::UNSHARED }
}

fn outage() -> CloudError {
    CloudError::new(ErrorKind::Unreachable, "down")
}

impl Model {
    fn new() -> Self {
        Self {
            reconciler: Reconciler::new(START),
            now: START,
            cloud: vec![],
            reads: vec![],
            write: None,
            writes: 0,
        }
    }

    fn take_read(&mut self, choice: usize) -> Option<Read<Vec<u8>>> {
        let read = self.reads.remove(choice.checked_rem(self.reads.len())?);
        Some(Read { ended: self.now, ..read })
    }

    fn plan(&mut self) {
        let Some(observed) = self.reconciler.observed() else { return };
        let missing: Vec<_> = DESIRED.into_iter().filter(|object| !observed.contains(object)).collect();
        let changes: Vec<_> = missing.iter().copied().map(creation).collect();
        if let Next::Write(positions) = self.reconciler.next(unshared(&changes), PERIOD, self.now) {
            assert_eq!(self.write.replace(missing[positions[0]]), None, "two writes are under way");
            self.writes += 1;
        }
    }

    fn end_write(&mut self, answer: Answer) {
        let Some(object) = self.write.take() else { return };
        if matches!(answer, Answer::Accepted | Answer::Lost) {
            self.cloud.push(object);
        }
        let error = match answer {
            Answer::Accepted => None,
            Answer::Lost | Answer::Failed => Some(outage().into()),
            Answer::Refused => Some(WriteError::Refused(Reason::because("no", "ask"))),
        };
        self.reconciler.finish_writes([(creation(object), error)], PERIOD, self.now);
    }

    fn apply(&mut self, event: Event) {
        self.now += Duration::from_millis(1);
        match event {
            Event::BeginRead { is_routine } => {
                self.reads.push(Read {
                    observed: self.cloud.clone(),
                    began: self.now,
                    ended: self.now,
                    is_routine,
                });
            }
            Event::EndRead(choice) => {
                if let Some(read) = self.take_read(choice) {
                    self.reconciler.finish_read(Ok(read));
                }
            }
            Event::FailRead(choice) => {
                if self.take_read(choice).is_some() {
                    self.reconciler.finish_read(Err(outage().finding("cloud")));
                }
            }
            Event::Plan => self.plan(),
            Event::EndWrite(answer) => self.end_write(answer),
            Event::SomeoneDeletes => _ = self.cloud.pop(),
            Event::ChangeSpec => self.reconciler.reset(),
            Event::Restart { write_arrives } => {
                self.cloud.extend(self.write.take().filter(|_| write_arrives));
                self.reads.clear();
                self.reconciler = Reconciler::new(self.now);
            }
            Event::Pass(time) => self.now += time,
        }
    }

    fn round(&mut self, is_routine: bool, answer: Answer) {
        self.reads.clear();
        for event in
            [Event::BeginRead { is_routine }, Event::EndRead(0), Event::Plan, Event::EndWrite(answer)]
        {
            self.apply(event);
        }
    }
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let answer = prop::sample::select(&[Answer::Accepted, Answer::Lost, Answer::Failed, Answer::Refused][..]);
    let event = prop_oneof![
        8 => prop::bool::weighted(0.2).prop_map(|is_routine| Event::BeginRead { is_routine }),
        6 => (0..4usize).prop_map(Event::EndRead),
        1 => (0..4usize).prop_map(Event::FailRead),
        8 => Just(Event::Plan),
        5 => answer.prop_map(Event::EndWrite),
        1 => Just(Event::SomeoneDeletes),
        1 => Just(Event::ChangeSpec),
        1 => any::<bool>().prop_map(|write_arrives| Event::Restart { write_arrives }),
        2 => (0..40u64).prop_map(|seconds| Event::Pass(Duration::from_secs(seconds))),
    ];
    prop::collection::vec(event, 0..80)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn lost_answers_stale_reads_and_restarts_never_repeat_a_write(events in events()) {
        let mut model = Model::new();
        for event in events {
            model.apply(event);
            for object in DESIRED {
                prop_assert!(model.cloud.iter().filter(|&&made| made == object).count() <= 1);
            }
        }
    }

    #[test]
    fn once_the_faults_end_it_converges_and_writes_no_more(events in events()) {
        let mut model = Model::new();
        for event in events {
            model.apply(event);
        }
        model.end_write(Answer::Accepted);
        model.apply(Event::Pass(PERIOD * 10));
        for _ in DESIRED {
            model.round(false, Answer::Accepted);
        }
        model.cloud.sort_unstable();
        prop_assert_eq!(&model.cloud, &DESIRED);
        let writes = model.writes;
        model.round(false, Answer::Accepted);
        prop_assert_eq!(model.writes, writes);
    }
}

fn read_at(time: Timestamp) -> Result<Read<()>, Finding> {
    Ok(Read { observed: (), began: time, ended: time, is_routine: false })
}

fn fresh() -> Reconciler<()> {
    let mut reconciler = Reconciler::new(START);
    reconciler.finish_read(read_at(START));
    reconciler
}

fn status(next: Next) -> ReconcileStatus {
    let Next::Report(status) = next else { panic!("{next:?}") };
    status
}

#[test]
fn a_routine_read_leads_to_no_write() {
    let mut model = Model::new();
    model.round(true, Answer::Accepted);
    assert_eq!(model.writes, 0);
    model.round(false, Answer::Accepted);
    assert_eq!(model.writes, 1);
}

#[test]
fn a_read_that_has_waited_too_long_is_repeated_before_a_write() {
    let status = status(fresh().next(unshared(&[creation(0)]), PERIOD, START + FRESHNESS * 2));
    assert!(status.needs_read && !status.is_fresh);
}

#[test]
fn a_shared_object_is_read_again_after_the_other_writer_has_finished() {
    let (mut reconciler, changes) = (fresh(), [creation(0)]);
    let later = START + Duration::from_secs(1);
    let with = |lock| Planned { lock, ..unshared(&changes) };
    assert!(matches!(reconciler.next(with(Lock::Held), PERIOD, START), Next::Wait(_)));
    reconciler.finish_read(read_at(START));
    assert!(matches!(reconciler.next(with(Lock::FreeSince(later)), PERIOD, later), Next::Read));
    reconciler.finish_read(read_at(later));
    assert!(matches!(reconciler.next(with(Lock::FreeSince(later)), PERIOD, later), Next::Write(_)));
}

#[test]
fn a_cloud_that_works_for_an_hour_is_asked_ever_less_often_but_each_period() {
    let (mut reconciler, mut now, mut polls) = (fresh(), START, 0);
    while now < START + Duration::from_secs(3600) {
        let planned = Planned { awaits_cloud: true, ..unshared(&[]) };
        let due = status(reconciler.next(planned, PERIOD, now)).wake_at.unwrap();
        assert!(due <= now + PERIOD);
        now = due;
        polls += 1;
        assert!(status(reconciler.next(planned, PERIOD, now)).needs_read);
        reconciler.finish_read(read_at(now));
    }
    assert!(polls < 150, "{polls}");
}

#[test]
fn an_obstacle_is_reported_between_two_tries_though_a_change_is_always_due() {
    let (mut reconciler, changes) = (fresh(), [creation(0)]);
    assert!(reconciler.take_obstacle(unshared(&changes), START).is_none());
    let refusal = WriteError::Refused(Reason::because("no", "ask"));
    reconciler.finish_writes([(creation(0), Some(refusal))], PERIOD, START);
    let later = START + PERIOD;
    reconciler.finish_read(read_at(later));
    assert_eq!(reconciler.take_obstacle(unshared(&changes), later).unwrap().obstacles.len(), 1);
    assert!(reconciler.take_obstacle(unshared(&changes), later).is_none());
    assert!(matches!(reconciler.next(unshared(&changes), PERIOD, later), Next::Write(_)));
}

#[test]
fn during_an_outage_the_last_read_stands_for_ten_periods() {
    let mut reconciler = fresh();
    reconciler.finish_read(Err(outage().finding("cloud")));
    assert_eq!(reconciler.read_failure().unwrap().code, Code::CloudUnreachable);
    let mut is_outdated =
        |periods| status(reconciler.next(unshared(&[]), PERIOD, START + PERIOD * periods)).is_outdated;
    assert!(!is_outdated(10));
    assert!(is_outdated(11));
}
