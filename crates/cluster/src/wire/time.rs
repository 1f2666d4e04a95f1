use jiff::Timestamp;

use crate::protobuf::{Malformed, ProtoField};

/// A `Time` in Protobuf. Only its seconds count, as in JSON.
pub(super) fn time_in(field: ProtoField<'_>) -> Result<Option<Timestamp>, Malformed> {
    let seconds = field.part(1)?.integer.cast_signed();
    Ok(Timestamp::from_second(seconds).ok().filter(|_| !field.bytes.is_empty()))
}
