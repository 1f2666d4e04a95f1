use kubemoor_provider::volumes::SizeRange;

use super::{Refusal, Result, VolumeError};

/// Every volume is a multiple of this.
pub const SIZE_STEP: u64 = 512 << 20;
const DEFAULT_SIZE: u64 = 10 << 30;

/// How large a volume is to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub bytes: u64,
    /// What was asked for.
    pub range: SizeRange,
}

impl Size {
    pub fn new(range: SizeRange) -> Result<Self> {
        let SizeRange { required, limit } = range;
        let bytes = match required {
            0 => {
                limit.map_or(DEFAULT_SIZE, |limit| (limit - limit % SIZE_STEP).clamp(SIZE_STEP, DEFAULT_SIZE))
            }
            _ => required.next_multiple_of(SIZE_STEP),
        };
        if bytes > limit.unwrap_or(i64::MAX.unsigned_abs()) {
            let cause =
                format!("sizes round up to a multiple of 512 MiB, and {bytes} bytes are over the limit");
            return Err(VolumeError::new(Refusal::OutOfRange, cause, "raise or remove the limit"));
        }
        Ok(Self { bytes, range })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_up_and_stay_within_their_limit() {
        let size = |required, limit| {
            SizeRange::new(required, limit)
                .and_then(Size::new)
                .map(|size| size.bytes >> 20)
                .map_err(|e| e.refusal)
        };
        assert_eq!([size(0, 0), size(1, 0), size((1 << 30) + 1, 0)], [Ok(10240), Ok(512), Ok(1536)]);
        assert_eq!(size(0, (1 << 30) + 1), Ok(1024));
        assert_eq!([size(1, 2), size(0, 2), size(i64::MAX, 0)], [Err(Refusal::OutOfRange); 3]);
        assert_eq!(size(-1, 0), Err(Refusal::Invalid));
    }
}
