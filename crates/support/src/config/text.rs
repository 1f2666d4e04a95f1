/// Decodes UTF-8, or UTF-16 if a byte order mark says so, and turns every line end into `\n`.
/// Fails with the line of the first thing that is not text.
pub(super) fn decode(bytes: &[u8]) -> Result<String, usize> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_bad = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match text.lines().position(|line| line.contains(is_bad)) {
        Some(index) => Err(index + 1),
        None => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let windows = "a: é\r\nb: 2\r\n";
        let marked = format!("\u{feff}{windows}");
        for bytes in [
            windows.as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).unwrap(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a: 1\nb: \xe9\n"), Err(2));
        assert_eq!(decode(&utf16("a: 1\n", u16::to_le_bytes)), Err(1));
    }
}
