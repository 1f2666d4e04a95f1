//! Cuts YAML into objects in JSON, from the parser's events, so that a List is never held whole.

use std::collections::HashMap;
use std::io::Read;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span};

use super::DumpProblem;
use super::objects::{DumpDocument, DumpObjects};
use super::text::{DumpText, MAX_OBJECT_BYTES, Meter};

const MAX_DEPTH: usize = 100;
/// Values under these keys are always strings in Kubernetes, so an unquoted `true` or `1` is read as a string.
const TEXT_KEYS: [&str; 12] = [
    "labels",
    "annotations",
    "nodeSelector",
    "matchLabels",
    "parameters",
    "name",
    "namespace",
    "value",
    "values",
    "args",
    "resourceVersion",
    "nodeInfo",
];

struct YamlCutter<'a, I> {
    events: I,
    meter: &'a Meter,
    /// The line of the latest parser event.
    line: usize,
    anchors: HashMap<usize, Vec<u8>>,
    anchored_bytes: usize,
    /// How many bytes aliases have expanded to in the whole input. It is limited because aliases can blow up a small
    /// text.
    aliased_bytes: usize,
}

pub(super) fn read(
    text: DumpText<'_, impl Read>,
    meter: &Meter,
    objects: &mut DumpObjects,
) -> Result<(), DumpProblem> {
    let events = Parser::new_from_iter(text.chars());
    let mut cutter =
        YamlCutter { events, meter, line: 1, anchors: HashMap::new(), anchored_bytes: 0, aliased_bytes: 0 };
    while let Some(first) = cutter.next()? {
        match first {
            Event::MappingStart(..) => cutter.document(objects)?,
            first if is_null(&first) => objects.count_one().map_err(|what| cutter.problem(&what))?,
            first => cutter.items(&first, objects, &DumpDocument::default())?,
        }
        meter.next_object();
        (cutter.anchors, cutter.anchored_bytes) = Default::default();
    }
    Ok(())
}

fn is_null(event: &Event<'_>) -> bool {
    matches!(event, Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&**text, "" | "~" | "null"))
}

fn too_deep() -> String {
    format!("this nests deeper than {MAX_DEPTH} levels")
}

fn push_text(json: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    _ = serde_json::to_writer(json, text);
}

impl<I: Iterator<Item = Result<(Event<'static>, Span), ScanError>>> YamlCutter<'_, I> {
    fn problem(&self, what: &str) -> DumpProblem {
        DumpProblem(self.line, what.to_owned())
    }

    /// The next event that begins a value; `None` at the end of a collection or of the text.
    fn next(&mut self) -> Result<Option<Event<'static>>, DumpProblem> {
        for event in &mut self.events {
            let (event, span) = event.map_err(|error| {
                let what = match error.kind() {
                    ErrorKind::RecursionLimitExceeded => too_deep(),
                    _ => format!("this is cut short, or is not valid YAML: {}", error.info()),
                };
                DumpProblem(error.marker().line(), what)
            })?;
            self.line = span.start.line();
            match event {
                Event::Scalar(..) | Event::Alias(_) | Event::SequenceStart(..) | Event::MappingStart(..) => {
                    return Ok(Some(event));
                }
                Event::SequenceEnd | Event::MappingEnd => break,
                _ => {}
            }
        }
        Ok(None)
    }

    /// A mapping's next key, and the event that begins its value.
    fn next_member(&mut self) -> Result<Option<(String, Event<'static>)>, DumpProblem> {
        match self.next()? {
            None => Ok(None),
            Some(Event::Scalar(key, ..)) if key != "<<" => {
                Ok(self.next()?.map(|first| (key.into_owned(), first)))
            }
            Some(_) => Err(self.problem("this key is not plain text, as all that kubectl prints are")),
        }
    }

    fn document(&mut self, objects: &mut DumpObjects) -> Result<(), DumpProblem> {
        let (mut document, mut line) = (DumpDocument::default(), self.line);
        while let Some((key, first)) = self.next_member()? {
            // Dumps that were joined with no `---` between them are one mapping with repeated keys.
            if document.has_member(&key) {
                objects.close(&std::mem::take(&mut document)).map_err(|what| DumpProblem(line, what))?;
                self.meter.next_object();
                line = self.line;
            }
            if key == "items" {
                document.is_list = true;
                self.items(&first, objects, &document)?;
            } else if !is_null(&first) {
                let json = self.json(first, TEXT_KEYS.contains(&&*key))?;
                document.add_member(&key, &json).map_err(|what| self.problem(&what))?;
            }
        }
        // kubectl prints a List's kind after its items, so a List without one was truncated.
        if document.is_list && !document.has_member("kind") {
            return Err(DumpProblem::cut_short(self.meter.line()));
        }
        objects.close(&document).map_err(|what| DumpProblem(line, what))
    }

    fn items(
        &mut self,
        first: &Event<'_>,
        objects: &mut DumpObjects,
        list: &DumpDocument,
    ) -> Result<(), DumpProblem> {
        match first {
            Event::SequenceStart(..) => {}
            _ if is_null(first) => return Ok(()),
            _ => return Err(self.problem("this is no Kubernetes object or list")),
        }
        while let Some(first) = self.next()? {
            let line = self.line;
            objects.add(&self.json(first, false)?, list).map_err(|what| DumpProblem(line, what))?;
            self.meter.next_object();
        }
        Ok(())
    }

    fn json(&mut self, first: Event<'static>, is_text: bool) -> Result<String, DumpProblem> {
        let mut json = Vec::new();
        self.write(&mut json, first, is_text, 0)?;
        String::from_utf8(json).map_err(|_| self.problem("this is not text"))
    }

    fn write(
        &mut self,
        json: &mut Vec<u8>,
        first: Event<'static>,
        is_text: bool,
        depth: usize,
    ) -> Result<(), DumpProblem> {
        if depth > MAX_DEPTH {
            return Err(self.problem(&too_deep()));
        }
        let (start, anchor) = (json.len(), first.anchor_id());
        match first {
            Event::Alias(id) => {
                json.extend_from_slice(self.anchors.get(&id).map_or(&b"null"[..], Vec::as_slice));
                self.aliased_bytes += json.len() - start;
            }
            Event::Scalar(text, ScalarStyle::Plain, ..) if !is_text && is_typed(&text) => {
                json.extend(text.bytes())
            }
            Event::Scalar(text, ..) => push_text(json, &text),
            Event::SequenceStart(..) => {
                json.push(b'[');
                while let Some(first) = self.next()? {
                    json.extend((json.len() > start + 1).then_some(b','));
                    self.write(json, first, is_text, depth + 1)?;
                }
                json.push(b']');
            }
            _ => {
                json.push(b'{');
                while let Some((key, first)) = self.next_member()? {
                    // To Kubernetes, null is a field that is left out, or a label with no value.
                    if is_null(&first) && !is_text {
                        continue;
                    }
                    json.extend((json.len() > start + 1).then_some(b','));
                    push_text(json, &key);
                    json.push(b':');
                    if is_null(&first) {
                        push_text(json, "")
                    } else {
                        self.write(json, first, is_text || TEXT_KEYS.contains(&&*key), depth + 1)?
                    }
                }
                json.push(b'}');
            }
        }
        if let Some(anchor) = anchor {
            self.anchored_bytes += json.len() - start;
            self.anchors.insert(anchor, json[start..].to_vec());
        }
        if json.len().max(self.anchored_bytes) > MAX_OBJECT_BYTES {
            Err(self.meter.too_large())
        } else if self.aliased_bytes > MAX_OBJECT_BYTES {
            Err(self.problem(&format!(
                "what the aliases stand for is larger than {} MiB",
                MAX_OBJECT_BYTES >> 20
            )))
        } else {
            Ok(())
        }
    }
}

/// Whether an unquoted scalar is a boolean or an integer. Floats are not needed, because no decoded field is one.
fn is_typed(plain: &str) -> bool {
    matches!(plain, "true" | "false") || plain.parse::<i64>().is_ok_and(|number| number.to_string() == plain)
}
