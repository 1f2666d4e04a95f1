//! The remedy in a Finding or an error.

use std::fmt;
use std::ops::Deref;

use crate::printable;

/// Text for people, which knows the commands in it. A command must not be wrapped, as it is copied to a shell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix {
    text: String,
    commands: Vec<String>,
}

impl Fix {
    /// `lead` ends where the command begins, as in `"to see why, run: "`.
    pub fn command(lead: impl Into<Self>, command: impl Into<String>) -> Self {
        let command = command.into();
        lead.into().then(Self { text: command.clone(), commands: vec![command] })
    }

    #[must_use]
    pub fn then(mut self, more: impl Into<Self>) -> Self {
        let more = more.into();
        self.text.push_str(&more.text);
        self.commands.extend(more.commands);
        self
    }

    pub fn commands(&self) -> &[String] {
        &self.commands
    }

    /// For a command that stands in the Finding's evidence.
    pub(crate) fn note_command(&mut self, command: &str) {
        self.commands.push(command.to_owned());
    }

    pub(crate) fn printable(self) -> Self {
        Self {
            text: printable(&self.text),
            commands: self.commands.iter().map(|one| printable(one)).collect(),
        }
    }
}

impl From<String> for Fix {
    fn from(text: String) -> Self {
        Self { text, commands: Vec::new() }
    }
}

impl From<&str> for Fix {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Fix {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&Self> for Fix {
    fn from(fix: &Self) -> Self {
        fix.clone()
    }
}

impl From<Fix> for String {
    fn from(fix: Fix) -> Self {
        fix.text
    }
}

impl Deref for Fix {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Fix {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
