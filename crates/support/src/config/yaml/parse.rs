//! Builds the tree from parser events, with anchors, merge keys and limits.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span};

use super::{Value, Yaml};
use crate::config::{Place, Sources};
use kubemoor_core::pasted;

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 50_000;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// The size of a value with its aliases expanded, as code that walks the tree visits an alias's contents each time.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    text_bytes: usize,
}

struct YamlProblem {
    line: usize,
    message: String,
    fix: &'static str,
}

struct Builder<'a, I> {
    events: I,
    text: &'a str,
    file: &'a Place,
    sources: &'a mut Sources,
    anchors: HashMap<usize, (Rc<Value>, Weight)>,
    weight: Weight,
}

/// The first document that holds anything.
pub(super) fn document(text: &str, file: &Place, sources: &mut Sources) -> Option<Yaml> {
    let mut documents = documents(text, file, sources)?.into_iter();
    let first = documents.next();
    for ignored in documents {
        sources.warn(&ignored.place, "a second YAML document is ignored", "merge it into the first");
    }
    first.or_else(|| Some(Yaml { place: file.at(1), value: Rc::new(Value::Null), may_be_cut: false }))
}

/// Every document that holds anything.
pub(super) fn documents(text: &str, file: &Place, sources: &mut Sources) -> Option<Vec<Yaml>> {
    let text = &*text.split_inclusive('\n').map(pasted::mend_line).collect::<String>();
    let events = Parser::new_from_str(text);
    let mut builder =
        Builder { events, text, file, sources, anchors: HashMap::new(), weight: Weight::default() };
    builder
        .roots()
        .map_err(|YamlProblem { line, message, fix }| sources.error(&file.at(line), message, fix))
        .ok()
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Builder<'a, I> {
    fn roots(&mut self) -> Result<Vec<Yaml>, YamlProblem> {
        let mut roots = Vec::new();
        while let Some(first) = self.next()? {
            roots.extend(Some(self.value(first, 0)?).filter(|root| !root.is_null()));
        }
        Ok(roots)
    }

    /// The next event that begins a value; `None` at the end of a collection or of the file.
    fn next(&mut self) -> Result<Option<(Event<'a>, Span)>, YamlProblem> {
        for event in &mut self.events {
            let (event, span) = event.map_err(|error| YamlProblem {
                line: error.marker().line(),
                message: match error.kind() {
                    ErrorKind::RecursionLimitExceeded => {
                        format!("the file nests deeper than {MAX_DEPTH} levels")
                    }
                    _ => format!("this is not valid YAML: {}", error.info()),
                },
                fix: "indent with spaces, and put a value with special characters in quotes",
            })?;
            match event {
                Event::Scalar(..) | Event::Alias(_) | Event::SequenceStart(..) | Event::MappingStart(..) => {
                    return Ok(Some((event, span)));
                }
                Event::SequenceEnd | Event::MappingEnd => break,
                _ => {}
            }
        }
        Ok(None)
    }

    fn value(&mut self, first: (Event<'a>, Span), depth: usize) -> Result<Yaml, YamlProblem> {
        let (event, span) = first;
        let (line, before) = (span.start.line(), self.weight);
        self.admit(&event, depth).map_err(|message| YamlProblem {
            line,
            message,
            fix: "check that this is the right file",
        })?;
        let mut may_be_cut = false;
        let (value, anchor) = match event {
            Event::Alias(anchor) => (
                self.anchors.get(&anchor).map_or_else(|| Rc::new(Value::Null), |(value, _)| Rc::clone(value)),
                0,
            ),
            Event::Scalar(text, style, anchor, _) => {
                let is_plain = style == ScalarStyle::Plain;
                may_be_cut = is_plain && self.is_followed_by_tight_comment(&span);
                let is_null = is_plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (Rc::new(if is_null { Value::Null } else { Value::Text(text.into_owned()) }), anchor)
            }
            Event::SequenceStart(_, anchor, _) => {
                let mut items = Vec::new();
                while let Some(first) = self.next()? {
                    items.push(self.value(first, depth + 1)?);
                }
                (Rc::new(Value::List(items)), anchor)
            }
            Event::MappingStart(_, anchor, _) => (Rc::new(Value::Map(self.entries(depth)?)), anchor),
            _ => (Rc::new(Value::Null), 0),
        };
        if anchor != 0 {
            let (values, text_bytes) =
                (self.weight.values - before.values, self.weight.text_bytes - before.text_bytes);
            self.anchors.insert(anchor, (Rc::clone(&value), Weight { values, text_bytes }));
        }
        Ok(Yaml { place: self.file.at(line), value, may_be_cut })
    }

    /// Adds the value that begins with `event` to the file's size. The error names the limit that is exceeded.
    fn admit(&mut self, event: &Event<'a>, depth: usize) -> Result<(), String> {
        let Weight { values, text_bytes } = match event {
            Event::Alias(anchor) if let Some(&(_, weight)) = self.anchors.get(anchor) => weight,
            Event::Scalar(text, ..) => Weight { values: 1, text_bytes: text.len() },
            _ => Weight { values: 1, text_bytes: 0 },
        };
        self.weight.values += values;
        self.weight.text_bytes += text_bytes;
        if depth > MAX_DEPTH || self.weight.values > MAX_VALUES {
            Err(format!("the file nests deeper than {MAX_DEPTH} levels or has more than {MAX_VALUES} values"))
        } else if self.weight.text_bytes > MAX_TEXT_BYTES {
            Err(format!("the file's aliases make more than {} MiB of text", MAX_TEXT_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<(String, Yaml)>, YamlProblem> {
        let (mut merged, mut own, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(first) = self.next()? {
            let key = self.value(first, depth + 1)?;
            let Some(first) = self.next()? else { break };
            let value = Yaml { place: key.place.clone(), ..self.value(first, depth + 1)? };
            let name = key.as_text().unwrap_or_default().trim();
            if name == "<<" {
                // Reversed, because later entries win in this tree, while in a YAML merge the earlier source wins.
                for source in value.as_list().unwrap_or(std::slice::from_ref(&value)).iter().rev() {
                    merged.extend_from_slice(source.entries());
                }
                continue;
            }
            if !seen.insert(name.to_owned()) {
                let fix = "remove one of the two, or begin a new list entry with `- `";
                self.sources.warn(&key.place, "this key repeats an earlier one, and replaces it", fix);
            }
            own.push((name.to_owned(), value));
        }
        merged.append(&mut own);
        Ok(merged)
    }

    fn is_followed_by_tight_comment(&self, span: &Span) -> bool {
        let rest = span.end.byte_offset().and_then(|end| self.text.get(end..)).unwrap_or_default();
        let comment = rest.trim_start_matches([':', ' ', '\t']).strip_prefix('#');
        comment.is_some_and(|comment| comment.starts_with(|c: char| !c.is_whitespace()))
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;
    use crate::config::Environment;

    fn parse(text: &str) -> (Option<Yaml>, Sources) {
        let mut sources = Sources::new(Environment::default());
        (document(text, &Place::named("f"), &mut sources), sources)
    }

    #[test]
    fn scalars_keep_their_text_and_merges_their_precedence() {
        let (root, mut sources) = parse("---\na: &a {x: 007, y: 1e3}\nb:\n  Y: true\n  <<: *a\n---\n");
        let root = root.unwrap();
        let b = root.get("b").unwrap();
        assert_eq!(b.text(&mut sources, "x").unwrap().0, "007");
        let (y, place) = b.text(&mut sources, "y").unwrap();
        assert_eq!((y, &*place.to_string()), ("true", "f:4"));
    }

    #[test]
    fn a_secret_cut_by_a_comment_is_reported_without_its_text() {
        let (root, mut sources) = parse("a: abc #def\nb: #def\nc: abc # a comment\nd: abc#def\n");
        let root = root.unwrap();
        let secrets = ["a", "b", "c", "d"].map(|key| root.secret(&mut sources, key));
        assert_eq!(secrets[3].as_ref().unwrap().expose_secret(), "abc#def");
        let warnings: Vec<_> = sources
            .into_parts()
            .1
            .iter()
            .map(|warning| format!("{} {}", warning.place, warning.message))
            .collect();
        assert_eq!(
            warnings,
            [
                "f:1 a is cut short where a # begins a comment",
                "f:2 b is cut short where a # begins a comment"
            ]
        );
    }

    #[test]
    fn syntax_errors_have_a_line_and_quote_nothing() {
        for text in
            ["a: 1\npassword: \"hunter2\\q\"\n", "a: 1\npassword: *hunter2\n", "a: 1\npassword: hunter2: x\n"]
        {
            let (root, sources) = parse(text);
            let error = sources.into_parts().0[0].to_string();
            assert!(root.is_none() && error.starts_with("f:2:") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn deep_nesting_and_alias_bombs_are_refused() {
        let level = |n: usize| format!("l{}: &l{} {{<<: [*l{n}, *l{n}, *l{n}, *l{n}]}}\n", n + 1, n + 1);
        let bomb = format!("l0: &l0 {{a: 1}}\n{}", (0..40).map(level).collect::<String>());
        let lists = format!("a: &a [{}]\nb: [{}]", "1,".repeat(300), "*a,".repeat(300));
        let texts = format!("a: &a {}\nb: [{}]", "x".repeat(5000), "*a,".repeat(1000));
        for text in ["[".repeat(100_000), "- ".repeat(100_000), bomb, lists, texts] {
            assert!(parse(&text).0.is_none());
        }
    }
}
