//! Converts the input to UTF-8, detects its format, and enforces the size limit on each object.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use kubemoor_core::pasted;

use super::DumpProblem;

/// Ten times etcd's limit for an object, because kubectl's indentation makes objects much larger.
pub(super) const MAX_OBJECT_BYTES: usize = 16 << 20;
const SNIFFED_BYTES: u64 = 4096;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub(super) enum Start {
    Json,
    Yaml,
}

/// How far the text has been read.
#[derive(Default)]
pub(super) struct Meter {
    line_ends: Cell<usize>,
    object_bytes: Cell<usize>,
    problem: RefCell<Option<DumpProblem>>,
}

/// The bytes of valid UTF-8. They end early if the meter has a problem.
pub(super) struct DumpText<'a, R> {
    input: BufReader<R>,
    meter: &'a Meter,
}

impl Meter {
    pub fn line(&self) -> usize {
        self.line_ends.get() + 1
    }

    pub fn next_object(&self) {
        self.object_bytes.set(0);
    }

    pub fn take_problem(&self) -> Option<DumpProblem> {
        self.problem.take()
    }

    #[cold]
    pub fn fail(&self, problem: DumpProblem) {
        self.problem.borrow_mut().get_or_insert(problem);
    }

    pub fn too_large(&self) -> DumpProblem {
        DumpProblem(self.line(), too_large())
    }
}

pub(super) fn too_large() -> String {
    format!("an object is larger than {} MiB", MAX_OBJECT_BYTES >> 20)
}

fn peek(mut input: impl Read) -> Result<(Vec<u8>, impl Read), String> {
    let mut head = Vec::new();
    input
        .by_ref()
        .take(SNIFFED_BYTES)
        .read_to_end(&mut head)
        .map_err(|error| format!("cannot read it: {error}"))?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

pub(super) fn open(input: impl Read, meter: &Meter) -> Result<(Start, DumpText<'_, impl Read>), String> {
    let (head, input) = peek(input)?;
    if head.starts_with(GZIP_MAGIC) {
        return Err("it is compressed; unpack it with gunzip".to_owned());
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let (head, input) = peek(decoder.encoding(Some(UTF_8)).bom_override(true).strip_bom(true).build(input))?;
    let start = start(&String::from_utf8_lossy(&head))?;
    Ok((start, DumpText { input: BufReader::with_capacity(1 << 16, input), meter }))
}

fn start(head: &str) -> Result<Start, &'static str> {
    let head = head.trim_start();
    let words: Vec<_> = head.lines().next().unwrap_or_default().split_whitespace().collect();
    match words[..] {
        [] | ["No", "resources", "found", ..] => Err("it is empty"),
        _ if head.contains('\0') => Err("it is not text in UTF-8, or in UTF-16 with a byte order mark"),
        ["Name:", ..] => {
            Err("it is what `kubectl describe` prints, which is for people and leaves out too much")
        }
        ["NAME" | "NAMESPACE", ..] => Err("it is a table, which `kubectl get` prints when it is given no -o"),
        ["error:" | "Error" | "Unable", ..] | ["The", "connection", ..] => {
            Err("it is an error message of kubectl")
        }
        _ if head.starts_with(['{', '[']) => Ok(Start::Json),
        _ => Ok(Start::Yaml),
    }
}

impl<R: Read> DumpText<'_, R> {
    #[inline]
    fn byte(&mut self) -> Option<u8> {
        let meter = self.meter;
        if meter.object_bytes.get() > MAX_OBJECT_BYTES {
            meter.fail(meter.too_large());
            return None;
        }
        let buffer = self.input.fill_buf();
        let byte = *buffer
            .map_err(|error| meter.fail(DumpProblem(meter.line(), format!("cannot read on: {error}"))))
            .ok()?
            .first()?;
        self.input.consume(1);
        meter.object_bytes.update(|bytes| bytes + 1);
        meter.line_ends.update(|ends| ends + usize::from(byte == b'\n'));
        Some(byte)
    }

    /// The characters of the text, with the side effects of pasting undone.
    pub fn chars(mut self) -> impl Iterator<Item = char> {
        let lines = std::iter::from_fn(move || {
            let mut line = Vec::new();
            while let Some(byte) = self.byte() {
                line.push(byte);
                if byte == b'\n' {
                    break;
                }
            }
            (!line.is_empty())
                .then(|| Vec::from_iter(pasted::mend_line(&String::from_utf8_lossy(&line)).chars()))
        });
        lines.flatten()
    }
}

/// One byte at a time, as the JSON parser asks, so that the meter is never ahead of it.
impl<R: Read> Read for DumpText<'_, R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(slot) = buffer.first_mut() else { return Ok(0) };
        Ok(self.byte().map(|byte| *slot = byte).map_or(0, |()| 1))
    }
}
