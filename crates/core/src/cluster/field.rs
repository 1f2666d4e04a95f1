use std::fmt;

use serde::{Deserialize, Serialize};

/// A label, annotation or taint of a Node, apart from its value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Field {
    Label(String),
    Annotation(String),
    /// A Node may have one key with several effects.
    Taint {
        key: String,
        effect: String,
    },
}

impl Field {
    pub fn key(&self) -> &str {
        match self {
            Self::Label(key) | Self::Annotation(key) | Self::Taint { key, .. } => key,
        }
    }

    pub fn evicts(&self) -> bool {
        matches!(self, Self::Taint { effect, .. } if effect == "NoExecute")
    }

    /// The name under which the field is stored in a Node's marks. It is unambiguous because no key contains a colon.
    pub fn id(&self) -> String {
        match self {
            Self::Label(key) => key.clone(),
            Self::Annotation(key) => format!("annotation:{key}"),
            Self::Taint { key, effect } => format!("taint:{key}:{effect}"),
        }
    }
}

impl From<String> for Field {
    fn from(id: String) -> Self {
        match id.split(':').collect::<Vec<_>>()[..] {
            ["annotation", key] => Self::Annotation(key.to_owned()),
            ["taint", key, effect] => Self::Taint { key: key.to_owned(), effect: effect.to_owned() },
            _ => Self::Label(id),
        }
    }
}

impl From<Field> for String {
    fn from(field: Field) -> Self {
        field.id()
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => write!(f, "label {key}"),
            Self::Annotation(key) => write!(f, "annotation {key}"),
            Self::Taint { key, effect } => write!(f, "taint {key}:{effect}"),
        }
    }
}
