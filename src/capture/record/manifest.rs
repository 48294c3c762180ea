//! What a capture says of itself.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Error;

/// It rises only when an earlier release would misread the file. A new kind of read takes a new key
/// instead. Every later release must open each earlier format.
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u64,
    /// The release that made it, and when. These two are for whoever unpacks it.
    release: String,
    time: String,
    layout: Layout,
    pub has_visitors: bool,
}

/// All that the layout of the kernel's structures depends on. It is the same on x86-64 and arm64.
#[derive(PartialEq, Serialize, Deserialize)]
struct Layout {
    is_big_endian: bool,
    word_bits: u32,
    /// It is 4 on i386, and 8 on 32-bit ARM.
    u64_alignment: usize,
}

const OWN_LAYOUT: Layout = Layout {
    is_big_endian: cfg!(target_endian = "big"),
    word_bits: usize::BITS,
    u64_alignment: align_of::<u64>(),
};

impl Manifest {
    pub fn new(has_visitors: bool) -> Self {
        Self {
            format: FORMAT,
            release: env!("CARGO_PKG_VERSION").into(),
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            layout: OWN_LAYOUT,
            has_visitors,
        }
    }

    /// Fails for a capture that this binary would misread.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        // A later format may have changed any other field.
        let fields: serde_json::Value = serde_json::from_slice(json)?;
        let format = fields["format"].as_u64().ok_or(Error::NotACapture)?;
        if format > FORMAT {
            return Err(Error::LaterFormat(format));
        }
        let manifest: Self = serde_json::from_value(fields)?;
        if manifest.layout != OWN_LAYOUT {
            let theirs = manifest.layout.to_string();
            return Err(Error::Foreign { theirs, ours: OWN_LAYOUT.to_string() });
        }
        Ok(manifest)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = if self.is_big_endian { "big" } else { "little" };
        let kind = if self.u64_alignment == 4 { " x86" } else { "" };
        write!(formatter, "{}-bit {order}-endian{kind}", self.word_bits)
    }
}
