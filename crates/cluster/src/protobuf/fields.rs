//! Protobuf's wire format.
//!
//! prost refuses a string that is not UTF-8. The API server stores such strings, and one of them in one
//! annotation would break the watch of all Nodes.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the API server's answer is not valid Protobuf")]
pub(crate) struct Malformed;

/// One Protobuf field. Either `integer` or `bytes` holds its value, and the other is zero or empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProtoField<'a> {
    pub number: u64,
    pub integer: u64,
    pub bytes: &'a [u8],
}

pub(crate) trait Message: Default {
    /// Is given each field in turn, and ignores those that it does not know.
    fn take(&mut self, field: ProtoField<'_>) -> Result<(), Malformed>;
}

impl<'a> ProtoField<'a> {
    /// A whole message, as if it were in a field.
    pub fn holding(bytes: &'a [u8]) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// What is not UTF-8 is replaced, as in the API server's JSON.
    pub fn text(self) -> String {
        str::from_utf8(self.bytes)
            .map_or_else(|_| String::from_utf8_lossy(self.bytes).into_owned(), str::to_owned)
    }

    pub fn message<M: Message>(self) -> Result<M, Malformed> {
        let (mut message, mut rest) = (M::default(), self.bytes);
        while !rest.is_empty() {
            message.take(next_field(&mut rest)?)?;
        }
        Ok(message)
    }

    /// One field of the message. It is empty if there is none.
    pub fn part(self, number: u64) -> Result<Self, Malformed> {
        let mut rest = self.bytes;
        while !rest.is_empty() {
            let field = next_field(&mut rest)?;
            if field.number == number {
                return Ok(field);
            }
        }
        Ok(Self::default())
    }

    /// The first two strings of the message, such as a map's key and value.
    pub fn pair(self) -> Result<(String, String), Malformed> {
        Ok((self.part(1)?.text(), self.part(2)?.text()))
    }
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Result<ProtoField<'a>, Malformed> {
    let tag = next_integer(rest)?;
    let mut field = ProtoField { number: tag >> 3, ..ProtoField::default() };
    match tag & 7 {
        0 => field.integer = next_integer(rest)?,
        2 => field.bytes = next_integer(rest).and_then(|length| next_bytes(rest, length))?,
        // Numbers of a fixed width, which nothing here reads.
        1 => _ = next_bytes(rest, 8)?,
        5 => _ = next_bytes(rest, 4)?,
        _ => return Err(Malformed),
    }
    Ok(field)
}

fn next_bytes<'a>(rest: &mut &'a [u8], length: u64) -> Result<&'a [u8], Malformed> {
    usize::try_from(length).ok().and_then(|length| rest.split_off(..length)).ok_or(Malformed)
}

fn next_integer(rest: &mut &[u8]) -> Result<u64, Malformed> {
    let mut integer = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *rest.split_off_first().ok_or(Malformed)?;
        integer |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(integer);
        }
    }
    Err(Malformed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::{Wire, WireNode};

    #[test]
    fn fields_of_every_width_are_stepped_over() {
        let message = ProtoField::holding(b"\x09........\x15....\x18\xac\x02\x8a\x01\x03a\xffb");
        assert_eq!(message.part(3).unwrap().integer, 300);
        assert_eq!(message.part(17).unwrap().text(), "a\u{fffd}b");
        assert_eq!(message.part(4).unwrap().text(), "");
    }

    #[test]
    fn what_is_cut_short_or_endless_is_refused() {
        let huge_length = b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
        for bytes in [&b"\x0a\x02a"[..], b"\x08", b"\x08\x80", b"\x0d...", b"\x0b", &[0x80; 11], huge_length]
        {
            assert_eq!(ProtoField::holding(bytes).part(9).err(), Some(Malformed), "{bytes:?}");
        }
    }

    /// Messages that are well formed at first, so that the inner decoders are reached.
    fn messages() -> impl Strategy<Value = Vec<u8>> {
        let field =
            |kind: u8, number: u8, value: &[u8]| [&[number << 3 | kind | 0x80, number >> 4], value].concat();
        let integer = (1..3_u8, any::<[u8; 9]>()).prop_map(move |(number, bytes)| {
            field(0, number, &[&bytes.map(|byte| byte | 0x80)[..], &[1]].concat())
        });
        let leaf = prop_oneof![4 => integer, 1 => prop::collection::vec(any::<u8>(), 0..4)];
        leaf.prop_recursive(4, 256, 8, move |inner| {
            let nested = (1..18_u8, inner).prop_map(move |(number, bytes)| {
                let [low, high, ..] = bytes.len().to_le_bytes();
                field(2, number, &[&[low | 0x80, (high << 1 | low >> 7) & 0x7f], &bytes[..]].concat())
            });
            prop::collection::vec(nested, 0..8).prop_map(|fields| fields.concat())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_input_panics_and_a_node_cut_short_is_refused(bytes in messages()) {
            let decode = |bytes| ProtoField::holding(bytes).message::<WireNode>().map(Wire::reduce);
            if decode(&bytes).is_ok() && !bytes.is_empty() {
                prop_assert!(decode(&bytes[..bytes.len() - 1]).is_err());
            }
        }
    }
}
