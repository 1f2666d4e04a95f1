//! Reports as JSON. This is a public format: add fields; never change one.

use kubemoor_core::printable;
use serde::{Serialize, Serializer};

use crate::report::{ChangeAction, PlannedChange, ReportEntry, ReportForm, Story};
use crate::{Object, Report};

/// Untrusted text. It is sanitised, as JSON escapes only some of the characters that can control a terminal.
struct JsonText<'a>(&'a str);

impl Serialize for JsonText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&printable(self.0))
    }
}

#[derive(Serialize)]
struct JsonReport<'a> {
    findings: Vec<JsonFinding<'a>>,
    changes: Vec<JsonChange<'a>>,
    checked: Vec<JsonText<'a>>,
    unchecked: Vec<JsonEvidence<'a>>,
    unread: Vec<JsonText<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    story: Option<JsonStory<'a>>,
}

#[derive(Serialize)]
struct JsonFinding<'a> {
    code: &'static str,
    severity: &'static str,
    object: Option<JsonObject<'a>>,
    message: &'a str,
    evidence: Vec<JsonEvidence<'a>>,
    fix: &'a str,
    commands: &'a [String],
}

#[derive(Serialize)]
struct JsonObject<'a> {
    kind: JsonText<'a>,
    namespace: Option<JsonText<'a>>,
    name: JsonText<'a>,
}

#[derive(Serialize)]
struct JsonEvidence<'a> {
    subject: JsonText<'a>,
    observation: JsonText<'a>,
}

#[derive(Serialize)]
struct JsonChange<'a> {
    object: Option<JsonObject<'a>>,
    action: &'static str,
    summary: JsonText<'a>,
    destructive: bool,
}

#[derive(Serialize)]
struct JsonStory<'a> {
    object: JsonObject<'a>,
    facts: Vec<JsonEvidence<'a>>,
    tables: Vec<JsonTable<'a>>,
}

#[derive(Serialize)]
struct JsonTable<'a> {
    columns: &'a [&'a str],
    rows: Vec<Vec<JsonText<'a>>>,
}

fn pair<'a>(subject: &'a str, observation: &'a str) -> JsonEvidence<'a> {
    JsonEvidence { subject: JsonText(subject), observation: JsonText(observation) }
}

fn object(Object { kind, namespace, name }: &Object) -> JsonObject<'_> {
    JsonObject {
        kind: JsonText(kind),
        namespace: (!namespace.is_empty()).then_some(JsonText(namespace)),
        name: JsonText(name),
    }
}

fn finding(ReportEntry { object: about, finding, .. }: &ReportEntry) -> JsonFinding<'_> {
    JsonFinding {
        code: finding.code.as_str(),
        severity: finding.severity.as_str(),
        object: about.as_ref().map(object),
        message: &finding.message,
        evidence: finding.evidence.iter().map(|one| pair(&one.subject, &one.observation)).collect(),
        fix: &finding.fix,
        commands: finding.fix.commands(),
    }
}

fn change(change: &PlannedChange) -> JsonChange<'_> {
    let action = match change.action {
        ChangeAction::Add => "add",
        ChangeAction::Update => "update",
        ChangeAction::Remove => "remove",
    };
    let (summary, destructive) = (JsonText(&change.summary), change.is_destructive);
    JsonChange { object: change.object.as_ref().map(object), action, summary, destructive }
}

fn story(story: &Story) -> JsonStory<'_> {
    let tables = story.tables.iter().map(|table| JsonTable {
        columns: table.columns,
        rows: table.rows.iter().map(|row| row.iter().map(|cell| JsonText(cell)).collect()).collect(),
    });
    let facts = story.facts.iter().map(|(name, value)| pair(name, value)).collect();
    JsonStory { object: object(&story.object), facts, tables: tables.collect() }
}

impl Report {
    pub fn json(&self) -> String {
        let document = JsonReport {
            findings: self.entries.iter().map(finding).collect(),
            changes: self.changes.iter().map(change).collect(),
            checked: self.checked.iter().map(|line| JsonText(line)).collect(),
            unchecked: self.unchecked.iter().map(|(what, why)| pair(what, why)).collect(),
            unread: self.unread.iter().map(|what| JsonText(what)).collect(),
            story: if let ReportForm::Story(told) = &self.form { Some(story(told)) } else { None },
        };
        // Nothing in it can fail to serialise.
        serde_json::to_string_pretty(&document).unwrap_or_default() + "\n"
    }
}
