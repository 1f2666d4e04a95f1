//! Queues the Events about newly initialised Nodes. When many Nodes join, these are a third of all writes and no pod
//! waits for them, so the writes to Nodes go first.

use std::collections::VecDeque;

use kubemoor_cluster::EventSubject;
use kubemoor_core::nodes::Notice;

use super::CONCURRENT_WRITES;

/// With more than this many waiting, Events get half as many slots as Nodes. That keeps pace, as a Node takes two
/// writes.
const MOST_WAITING: usize = 1000;

#[derive(Default)]
pub(super) struct EventQueue {
    waiting: VecDeque<(EventSubject, Notice)>,
    under_way: usize,
}

impl EventQueue {
    pub fn push(&mut self, subject: &EventSubject, notices: Vec<Notice>) {
        self.waiting.extend(notices.into_iter().map(|notice| (subject.clone(), notice)));
    }

    /// The next Event to write, if there is room. While Nodes are being written, Events normally go one at a time.
    pub fn pop(&mut self, is_giving_way: bool) -> Option<(EventSubject, Notice)> {
        let room = match is_giving_way {
            true if self.waiting.len() <= MOST_WAITING => 1,
            true => CONCURRENT_WRITES / 2,
            false => CONCURRENT_WRITES,
        };
        let next = self.waiting.pop_front_if(|_| self.under_way < room)?;
        self.under_way += 1;
        Some(next)
    }

    pub fn finish(&mut self) {
        self.under_way -= 1;
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.under_way == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_give_way_to_nodes_but_never_stand_still() {
        let (mut event_queue, subject) =
            (EventQueue::default(), EventSubject::new("v1", "Node", None, "a", ""));
        event_queue.push(&subject, vec![Notice { reason: "Synced", message: String::new() }; 40]);
        let taken = |event_queue: &mut EventQueue, gives_way| {
            std::iter::from_fn(|| event_queue.pop(gives_way)).count()
        };
        assert_eq!(taken(&mut event_queue, true), 1);
        event_queue.finish();
        assert_eq!(taken(&mut event_queue, true), 1);
        assert_eq!(taken(&mut event_queue, false), CONCURRENT_WRITES - 1);
        for _ in 0..CONCURRENT_WRITES {
            event_queue.finish();
        }
        assert_eq!((taken(&mut event_queue, false), event_queue.is_empty()), (7, false));
        for _ in 0..7 {
            event_queue.finish();
        }
        assert!(event_queue.is_empty());

        event_queue
            .push(&subject, vec![Notice { reason: "Synced", message: String::new() }; MOST_WAITING + 5]);
        assert_eq!(taken(&mut event_queue, true), 5);
    }
}
