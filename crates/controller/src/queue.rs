use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use jiff::Timestamp;

/// The objects to plan, now or at a time. Each is in it once, and urgent ones go first.
#[derive(Default)]
pub(crate) struct Queue {
    urgent: VecDeque<String>,
    normal: VecDeque<String>,
    members: HashSet<String>,
    alarms: BTreeSet<(Timestamp, String)>,
    alarm_times: HashMap<String, Timestamp>,
}

impl Queue {
    pub fn push(&mut self, name: &str, is_urgent: bool) {
        if !self.members.contains(name) {
            self.members.insert(name.to_owned());
            if is_urgent { &mut self.urgent } else { &mut self.normal }.push_back(name.to_owned());
        }
    }

    /// Sets or cancels the time at which the object is planned again, replacing any earlier setting.
    pub fn set_alarm(&mut self, name: &str, at: Option<Timestamp>) {
        if let Some((name, old)) = self.alarm_times.remove_entry(name) {
            self.alarms.remove(&(old, name));
        }
        if let Some(at) = at {
            self.alarm_times.insert(name.to_owned(), at);
            self.alarms.insert((at, name.to_owned()));
        }
    }

    pub fn pop(&mut self, now: Timestamp) -> Option<String> {
        if let Some((_, name)) = self.alarms.first().filter(|(at, _)| *at <= now).cloned() {
            self.set_alarm(&name, None);
            return Some(name);
        }
        let name = self.urgent.pop_front().or_else(|| self.normal.pop_front())?;
        self.members.remove(&name);
        Some(name)
    }

    /// Whether nothing is queued now. Objects that only have an alarm set do not count.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has_urgent(&self) -> bool {
        !self.urgent.is_empty()
    }

    /// When `pop` will next return a name.
    pub fn next_due(&self, now: Timestamp) -> Option<Timestamp> {
        if self.members.is_empty() { self.alarms.first().map(|(at, _)| *at) } else { Some(now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_nodes_go_first_repeats_coalesce_and_only_the_last_alarm_rings() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut queue = Queue::default();
        for (name, is_new) in [("old", false), ("new", true), ("old", false)] {
            queue.push(name, is_new);
        }
        queue.set_alarm("later", Some(at(1)));
        queue.set_alarm("later", Some(at(5)));
        assert_eq!(std::iter::from_fn(|| queue.pop(at(2))).collect::<Vec<_>>(), ["new", "old"]);
        assert_eq!(
            (queue.next_due(at(2)), queue.pop(at(5)), queue.pop(at(9))),
            (Some(at(5)), Some("later".into()), None)
        );
    }
}
