//! The replies to a diagnosis's reads, kept so that they can be saved and played back.

mod archive;
mod error;
mod manifest;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Captured, Fetch, Key, ReadError, Sink, Source};
pub use error::Error;

pub struct Record {
    /// By the text of their keys.
    replies: RefCell<BTreeMap<String, Rc<Reply>>>,
    /// A read that it does not hold yet is made on the running host. Otherwise it fails.
    is_recording: bool,
    has_visitors: bool,
}

#[derive(Debug, PartialEq)]
struct Reply {
    parts: Vec<Box<[u8]>>,
    end: End,
}

/// What followed a reply's last part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum End {
    Whole,
    /// The reader had seen enough, and there may have been more.
    BrokenOff,
    Error(ReadError),
}

impl Record {
    /// An empty record, which fills as it is read from. Each read is made once, so whatever is
    /// diagnosed through it gives the same result from the saved file.
    pub fn begin(has_visitors: bool) -> Self {
        Self { replies: RefCell::default(), is_recording: true, has_visitors }
    }

    fn record(&self, key: String, fetch: Fetch, sink: Sink) -> Captured<()> {
        let mut parts = Vec::new();
        let mut end = End::Whole;
        let outcome = fetch(&mut |part| {
            let flow = sink(Cow::Borrowed(&part));
            parts.push(part.into());
            if flow.is_break() {
                end = End::BrokenOff;
            }
            flow
        });
        if let Err(error) = &outcome {
            end = End::Error(error.clone());
        }
        self.replies.borrow_mut().insert(key, Reply { parts, end }.into());
        outcome
    }
}

impl Reply {
    fn play(&self, key: &str, sink: Sink) -> Captured<()> {
        let has_broken_off = self.parts.iter().any(|part| sink(Cow::Borrowed(part)).is_break());
        match &self.end {
            End::Error(error) => Err(error.clone()),
            End::BrokenOff if !has_broken_off => {
                Err(ReadError::NotCaptured(format!("all of {key}")))
            }
            _ => Ok(()),
        }
    }
}

impl Source for Record {
    fn read(&self, key: Key, fetch: Fetch, sink: Sink) -> Captured<()> {
        let key = key.to_string();
        let known = self.replies.borrow().get(&key).cloned();
        match known {
            Some(reply) => reply.play(&key, sink),
            None if self.is_recording => self.record(key, fetch, sink),
            None => Err(ReadError::NotCaptured(key)),
        }
    }

    fn is_live(&self) -> bool {
        self.is_recording
    }

    fn has_visitors(&self) -> bool {
        self.has_visitors
    }

    fn start_again(&self) {
        self.replies.take();
    }
}

#[cfg(test)]
mod tests;
