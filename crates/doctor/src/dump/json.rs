//! Cuts JSON into objects: a List, an array, or several of either, one after another.

use std::fmt;
use std::io::Read;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;

use super::DumpProblem;
use super::objects::{DumpDocument, DumpObjects};
use super::text::Meter;

pub(super) fn read(text: impl Read, meter: &Meter, objects: &mut DumpObjects) -> Result<(), DumpProblem> {
    let mut parser = serde_json::Deserializer::from_reader(text);
    while parser.end().is_err() {
        let cutter = JsonCutter { meter, objects, document: &mut DumpDocument::default() };
        cutter.deserialize(&mut parser).map_err(|error| match error.classify() {
            Category::Eof => DumpProblem::cut_short(meter.line()),
            Category::Data => DumpProblem(meter.line(), "this is no Kubernetes object or list".to_owned()),
            Category::Syntax if error.to_string().starts_with("recursion limit") => {
                DumpProblem(meter.line(), "this nests deeper than 128 levels".to_owned())
            }
            Category::Syntax | Category::Io => {
                let text = error.to_string();
                DumpProblem(
                    meter.line(),
                    format!("this is not valid JSON: {}", text.split(" at line").next().unwrap_or_default()),
                )
            }
        })?;
    }
    Ok(())
}

struct JsonCutter<'a> {
    meter: &'a Meter,
    objects: &'a mut DumpObjects,
    document: &'a mut DumpDocument,
}

impl JsonCutter<'_> {
    /// Ends one object. A problem is stored in the [`Meter`], because serde's errors can carry only text.
    fn check<E: de::Error>(meter: &Meter, outcome: Result<(), DumpProblem>) -> Result<(), E> {
        meter.next_object();
        outcome.map_err(|problem| meter.fail(problem)).map_err(|()| E::custom("stopped"))
    }
}

impl<'de> DeserializeSeed<'de> for JsonCutter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for JsonCutter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let line = || self.meter.line().saturating_sub(item.get().matches('\n').count());
            let outcome =
                self.objects.add(item.get(), self.document).map_err(|what| DumpProblem(line(), what));
            Self::check(self.meter, outcome)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let Self { meter, objects, document } = self;
        let line = meter.line();
        while let Some(key) = members.next_key::<String>()? {
            if key == "items" {
                document.is_list = true;
                members.next_value_seed(JsonCutter { meter, objects, document })?;
            } else {
                let added = document.add_member(&key, members.next_value::<Box<RawValue>>()?.get());
                added.or_else(|what| Self::check(meter, Err(DumpProblem(meter.line(), what))))?;
            }
        }
        Self::check(meter, objects.close(document).map_err(|what| DumpProblem(line, what)))
    }
}
