//! One direction of a connection: posts its plan, and holds every completion against it.

use std::collections::VecDeque;

use fastrand::Rng;
use rxe_core::completion::{Completion, CompletionKind, Status};
use rxe_core::qp::QpKind;
use rxe_core::wire::GRH_LEN;
use rxe_core::work::{Buffers, PostError, SendFlags, SendRequest, Target, Work};

use super::buffers::Scattered;
use super::plan::{Data, Step};
use crate::rig::{End, Memory};

pub struct Stream {
    pub kind: QpKind,
    pub steps: Vec<Step>,
    pub destination: Target,
    pub local: Memory,
    pub target: Memory,
    pub initial: Vec<u8>,
    /// Whether the connection may break, so that any step may fail.
    pub fragile: bool,
    /// Whether every message must arrive, once and in order.
    pub exact: bool,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    posted: usize,
    local_used: usize,
    outstanding: VecDeque<Scattered>,
    /// How many steps succeeded. After them comes the first failure, if there is one.
    pub succeeded: usize,
    pub failed: bool,
    /// The steps before this one have no message left to deliver.
    delivered: usize,
    pub tickets: Vec<u64>,
}

impl Stream {
    pub fn is_finished(&self) -> bool {
        self.progress.posted == self.steps.len() && self.progress.outstanding.is_empty()
    }

    /// Posts the next step, and says whether it could.
    pub fn post(&mut self, end: &End, window_bound: bool, random: &mut Rng) -> bool {
        let at = &mut self.progress;
        let Some(step) =
            self.steps.get(at.posted).filter(|step| window_bound || !step.needs_window)
        else {
            return false;
        };
        let Step { work, flags, .. } = *step;
        let request = SendRequest { id: at.posted as u64, work, flags, target: self.destination };
        let buffer = Scattered::new(&self.local, at.local_used, step.len(), random);
        let posted = match &step.data {
            Data::Out(bytes) if bytes.len() <= 512 && random.bool() => {
                let (head, tail) = bytes.split_at(random.usize(..=bytes.len()));
                end.qp.post_send(&request, Buffers::Inline(&[head, tail]))
            }
            data => {
                if let Data::Out(bytes) = data {
                    buffer.write(bytes);
                }
                end.qp.post_send(&request, Buffers::Registered(&buffer.sges()))
            }
        };
        if let Err(PostError::Full(_)) = posted {
            return false;
        }
        posted.unwrap();
        end.qp.ring();
        at.outstanding.push_back(buffer);
        (at.posted, at.local_used) = (at.posted + 1, at.local_used + step.len());
        true
    }

    /// Checks a send completion, and the unsignalled steps that it vouches for.
    pub fn completed(&mut self, done: Completion) {
        let at = &mut self.progress;
        let oldest = at.posted - at.outstanding.len();
        let id = done.id as usize;
        assert!((oldest..at.posted).contains(&id), "completed twice, or never posted: {done:?}");
        for _ in oldest..id {
            let silent = !self.steps[self.progress.succeeded].flags.contains(SendFlags::SIGNALED);
            assert!(silent && !self.progress.failed, "a completion is missing before {done:?}");
            self.succeed();
        }

        let (step, at) = (&self.steps[id], &mut self.progress);
        assert_eq!(done.kind, step.work.kind());
        if done.status == Status::Success {
            assert!(step.flags.contains(SendFlags::SIGNALED) && !at.failed, "{done:?}");
            return self.succeed();
        }
        let allowed = match done.status {
            Status::Flushed => self.fragile,
            Status::RetryExceeded => self.fragile && !at.failed,
            status => status == step.status && !at.failed,
        };
        assert!(allowed, "{:?} ended with {done:?}", step.work);
        at.failed = true;
        at.outstanding.pop_front().unwrap().clear();
    }

    fn succeed(&mut self) {
        let at = &mut self.progress;
        let (step, buffer) = (&self.steps[at.succeeded], at.outstanding.pop_front().unwrap());
        assert_eq!(step.status, Status::Success, "{:?} was not refused", step.work);
        match &step.data {
            Data::In(expected) => {
                assert!(buffer.read() == *expected, "{:?} fetched the wrong data", step.work);
            }
            Data::Ticket => at.tickets.push(u64::from_ne_bytes(buffer.read().try_into().unwrap())),
            Data::Out(_) | Data::None => {}
        }
        // The buffer is the application's again: the engine must neither read nor write it.
        buffer.clear();
        at.succeeded += 1;
    }

    /// Checks a message that the peer received. `buffer` is the whole of its receive.
    pub fn arrived(&mut self, done: Completion, buffer: &[u8]) {
        let header = if self.kind == QpKind::Ud { GRH_LEN } else { 0 };
        let (message, rest) = match done.kind {
            CompletionKind::WriteReceived => buffer.split_at(0),
            _ => buffer[header..].split_at(done.byte_len as usize - header),
        };
        // On UC a receive may have been used before, by a message that broke off.
        assert!(!self.exact || rest == vec![0; rest.len()], "bytes after the message changed");
        let matches = |step: &Step| {
            let whole = match (&step.work, &step.data) {
                (Work::Send(_), Data::Out(bytes)) => {
                    done.kind == CompletionKind::Receive && bytes == message
                }
                (_, Data::Out(bytes)) if self.kind == QpKind::Uc => step
                    .effect
                    .as_ref()
                    .is_some_and(|(at, _)| self.target.read(*at, bytes.len()) == *bytes),
                _ => done.kind == CompletionKind::WriteReceived,
            };
            whole
                && step.notice() == Some(done.notice)
                && step.len() + header == done.byte_len as usize
        };
        let posted = &self.steps[..self.progress.posted];
        if !self.exact {
            return assert!(posted.iter().any(matches), "nobody sent {done:?}");
        }
        let next = self.undelivered().filter(|&next| posted.get(next).is_some_and(matches));
        self.progress.delivered =
            next.unwrap_or_else(|| panic!("not the next message: {done:?}")) + 1;
    }

    fn undelivered(&self) -> Option<usize> {
        (self.progress.delivered..self.steps.len())
            .find(|&step| self.steps[step].notice().is_some())
    }

    /// Checks memory once all is quiet.
    pub fn audit(&self) {
        assert!(self.local.is_untouched(), "a buffer was written after its completion");
        let (actual, mut model) = (self.target.contents(), self.initial.clone());
        let succeeded = self.progress.succeeded;
        if self.exact {
            assert!(
                self.undelivered().is_none_or(|step| step >= succeeded),
                "a message is missing"
            );
        }
        // Steps that failed may have been carried out all the same: a few in full, and one in part.
        for (index, step) in self.steps.iter().enumerate() {
            let Some((at, new)) = &step.effect else { continue };
            let (place, found) = (*at..at + new.len(), &actual[*at..][..new.len()]);
            let in_part = |model: &[u8]| {
                let old = &model[place.clone()];
                (0..new.len()).all(|i| found[i] == new[i] || found[i] == old[i])
            };
            if !self.exact {
                assert!(in_part(&model), "{:?} wrote the wrong data", step.work);
                model[place].copy_from_slice(found);
                continue;
            }
            let stopped_here = index >= succeeded
                && actual[..place.start] == model[..place.start]
                && actual[place.end..] == model[place.end..]
                && in_part(&model);
            if stopped_here {
                return;
            }
            model[place].copy_from_slice(new);
        }
        assert!(actual == model, "the target's memory differs from the model");
    }
}
