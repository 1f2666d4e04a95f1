//! Edits text where its words and lines begin and end, so that much of it still gets past the syntax.

use std::ops::Range;

const MAX_INPUT_BYTES: usize = 16 << 10;

/// What tends to break a parser: edges of numbers, characters of several bytes, and those whose other
/// letter case has another length.
#[rustfmt::skip]
const AWKWARD: &[&str] = &[
    "", " ", "\t", "\n", "\r", "\0", "\u{1b}[2J", "\u{85}", "\u{a0}", "\u{202e}", "\u{feff}", "é", "İ", "ß", "\u{212a}",
    "٣", "😀", "\"", "'", "\\", "/", ".", "..", ",", ";", ":", "=", "#", "%", "?", "*", "-", "+", "_", "!", "(", ")",
    "[", "]", "{", "}", "0", "1", "-1", "255", "256", "65535", "65536", "2147483647", "2147483648", "-2147483648",
    "4294967295", "4294967296", "9223372036854775807", "-9223372036854775808", "18446744073709551615",
    "18446744073709551616", "1e999", "0.5", "NaN", "null", "true", "false",
];

/// Makes one input. Every choice is read from `choices`, so that an engine which changes those bytes steers it.
pub struct Mutator<'a> {
    choices: &'a [u8],
    seeds: &'a [&'a str],
    words: &'a [&'a str],
}

impl<'a> Mutator<'a> {
    pub fn new(choices: &'a [u8], seeds: &'a [&'a str], words: &'a [&'a str]) -> Self {
        Self { choices, seeds, words }
    }

    pub fn input(mut self) -> Vec<u8> {
        let mut input = self.one_of(self.seeds).to_vec();
        // Mostly one or two edits, as each further one is likely to hide the others behind an error.
        for _ in 0..=self.below(256).trailing_ones() {
            self.edit(&mut input);
            input.truncate(MAX_INPUT_BYTES);
        }
        input
    }

    /// It is 0 once the choices have run out.
    fn below(&mut self, bound: usize) -> usize {
        let Some((bytes, rest)) = self.choices.split_first_chunk() else { return 0 };
        self.choices = rest;
        usize::from(u16::from_le_bytes(*bytes)) % bound
    }

    fn one_of(&mut self, texts: &[&'a str]) -> &'a [u8] {
        texts[self.below(texts.len())].as_bytes()
    }

    /// A word, a line, a few bytes, or the place before one of these.
    fn piece(&mut self, text: &[u8]) -> Range<usize> {
        let at = self.below(text.len() + 1);
        let run = |ends: fn(&u8) -> bool| {
            let start = text[..at].iter().rposition(ends).map_or(0, |before| before + 1);
            start..text[at..].iter().position(ends).map_or(text.len(), |length| at + length)
        };
        let piece = match self.below(6) {
            0 => at..text.len().min(at + self.below(4)),
            1 => run(|&byte| byte == b'\n'),
            2 => run(|byte| b"\n =\"/".contains(byte)),
            _ => run(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"-_".contains(byte)),
        };
        if self.below(4) == 0 { piece.start..piece.start } else { piece }
    }

    fn edit(&mut self, input: &mut Vec<u8>) {
        let piece = self.piece(input);
        let own = &input[piece.clone()];
        let replacement = match self.below(16) {
            0..=4 => self.one_of(AWKWARD).to_vec(),
            5..=8 => self.one_of(self.words).to_vec(),
            9..=11 => {
                let other = self.one_of(self.seeds);
                other[self.piece(other)].to_vec()
            }
            12 => Vec::new(),
            13 => own.repeat(2 << self.below(7)),
            14 => own.to_ascii_uppercase(),
            _ => vec![self.below(256) as u8],
        };
        input.splice(piece, replacement);
    }
}
