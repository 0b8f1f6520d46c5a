//! Device names, such as `/job:ps/task:0/device:GPU:1`, of which any part may be left out.

use std::fmt;

use crate::{Result, error};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    job: Option<String>,
    replica: Option<u32>,
    task: Option<u32>,
    kind: Option<String>,
    index: Option<u32>,
}

impl Device {
    pub fn parse(text: &str) -> Result<Self> {
        let expected = "a name such as '/device:GPU:0' or '/job:ps/task:1'";
        Self::parse_parts(text)
            .ok_or_else(|| error!(Invalid, "'{text}' is not a device; expected {expected}"))
    }

    fn parse_parts(text: &str) -> Option<Self> {
        let number = |text: &str| if text == "*" { Some(None) } else { text.parse().ok().map(Some) };
        let word = |text: &str| {
            let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
            if text == "*" { Some(None) } else { is_word.then(|| Some(text.to_owned())) }
        };
        let mut device = Self::default();
        if matches!(text, "" | "/") {
            return Some(device);
        }
        for part in text.strip_prefix('/')?.split('/') {
            match part.split_once(':')? {
                ("job", job) => device.job = word(job)?,
                ("replica", replica) => device.replica = number(replica)?,
                ("task", task) => device.task = number(task)?,
                ("device", rest) => {
                    let (kind, index) = rest.split_once(':').unwrap_or((rest, "*"));
                    (device.kind, device.index) = (word(kind)?, number(index)?);
                }
                (kind @ ("cpu" | "CPU" | "gpu" | "GPU"), index) => {
                    (device.kind, device.index) = (Some(kind.to_uppercase()), number(index)?);
                }
                _ => return None,
            }
        }
        Some(device)
    }

    /// This device, with the parts that it leaves open taken from `outer`.
    pub fn within(self, outer: &Device) -> Self {
        // An index only means something together with its kind.
        let shares_kind = self.kind.is_none() || self.kind == outer.kind;
        Self {
            job: self.job.or_else(|| outer.job.clone()),
            replica: self.replica.or(outer.replica),
            task: self.task.or(outer.task),
            kind: self.kind.or_else(|| outer.kind.clone()),
            index: self.index.or(outer.index.filter(|_| shares_kind)),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        match (self.kind.as_deref(), self.index) {
            (None, None) => Ok(()),
            (kind, Some(index)) => write!(f, "/device:{}:{index}", kind.unwrap_or("*")),
            (Some(kind), None) => write!(f, "/device:{kind}:*"),
        }
    }
}
