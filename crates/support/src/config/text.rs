/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and turns every line end into `\n`.
/// Fails with the line of the first bad byte.
pub(super) fn decode(bytes: &[u8]) -> Result<String, usize> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            1 + bytes.iter().take(error.utf8_error().valid_up_to()).filter(|&&byte| byte == b'\n').count()
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, usize> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::new();
    let line = |text: &str| 1 + text.matches('\n').count();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| line(&text))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(line(&text)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let windows = "a: é\r\nb: 2\r\n";
        let marked = format!("\u{feff}{windows}");
        let wide =
            |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [
            windows.as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            wide(&marked, u16::to_le_bytes),
            wide(&marked, u16::to_be_bytes),
            wide(windows, u16::to_le_bytes),
        ] {
            assert_eq!(decode(&bytes).unwrap(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a: 1\nb: \xe9\n"), Err(2));
    }
}
