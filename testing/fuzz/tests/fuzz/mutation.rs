//! Edits text where its words and lines begin and end, so that much of it still gets past the syntax.

use std::ops::Range;

use fastrand::Rng;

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

pub struct Mutator {
    random: Rng,
    /// The seeds first.
    corpus: Vec<Vec<u8>>,
    seeds: usize,
    words: Vec<String>,
}

impl Mutator {
    pub fn new(seed: u64, seeds: &[&str], words: &str) -> Self {
        let corpus = seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect();
        let words = words.split(' ').map(str::to_owned).collect();
        Self { random: Rng::with_seed(seed), corpus, seeds: seeds.len(), words }
    }

    pub fn keep(&mut self, input: Vec<u8>) {
        self.corpus.push(input);
    }

    pub fn input(&mut self) -> Vec<u8> {
        let mut input = self.sample();
        // Mostly one or two edits, as each further one is likely to hide the others behind an error.
        for _ in 0..=self.random.u32(..).trailing_zeros().min(8) {
            self.edit(&mut input);
            input.truncate(MAX_INPUT_BYTES);
        }
        input
    }

    fn sample(&mut self) -> Vec<u8> {
        let among = if self.random.bool() { self.seeds } else { self.corpus.len() };
        self.corpus[self.random.usize(..among)].clone()
    }

    /// A word, a line, a few bytes, or the place before one of these.
    fn piece(&mut self, text: &[u8]) -> Range<usize> {
        let at = self.random.usize(..=text.len());
        let run = |ends: fn(&u8) -> bool| {
            let start = text[..at].iter().rposition(ends).map_or(0, |before| before + 1);
            start..text[at..].iter().position(ends).map_or(text.len(), |length| at + length)
        };
        let piece = match self.random.u8(..6) {
            0 => at..text.len().min(at + self.random.usize(..4)),
            1 => run(|&byte| byte == b'\n'),
            2 => run(|byte| b"\n =\"/".contains(byte)),
            _ => run(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"-_".contains(byte)),
        };
        if self.random.u8(..4) == 0 { piece.start..piece.start } else { piece }
    }

    fn edit(&mut self, input: &mut Vec<u8>) {
        let piece = self.piece(input);
        let own = &input[piece.clone()];
        let replacement = match self.random.u8(..16) {
            0..=4 => AWKWARD[self.random.usize(..AWKWARD.len())].into(),
            5..=8 => self.words[self.random.usize(..self.words.len())].clone().into(),
            9..=11 => {
                let other = self.sample();
                other[self.piece(&other)].to_vec()
            }
            12 => Vec::new(),
            13 => own.repeat(1 << self.random.u8(1..8)),
            14 => own.to_ascii_uppercase(),
            _ => vec![self.random.u8(..)],
        };
        input.splice(piece, replacement);
    }
}
