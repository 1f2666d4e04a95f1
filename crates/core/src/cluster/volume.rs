use std::collections::BTreeMap;
use std::fmt;

/// The bound PersistentVolumes that only some Nodes can use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Volumes {
    Known(BTreeMap<String, Volume>),
    /// The PersistentVolumes cannot be read, for this reason.
    Unreadable(String),
}

impl Default for Volumes {
    fn default() -> Self {
        Self::Unreadable("they have not been listed".to_owned())
    }
}

/// A bound PersistentVolume with a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub name: String,
    /// `namespace/name`.
    pub claim: String,
    /// The name under which a Node lists the volume as attached.
    pub unique_name: Option<String>,
    /// A Node must satisfy one of these.
    pub terms: Vec<Term>,
}

/// Requirements that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Term {
    pub labels: Vec<Requirement>,
    /// On `metadata.name`, the only field that Kubernetes allows.
    pub name: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

impl Volume {
    /// Whether a Node of this name, with the labels that `label` returns, can use the volume.
    pub fn admits<'a>(&self, name: &str, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.terms.iter().any(|term| term.admits(name, &label))
    }
}

impl Term {
    /// An empty term admits no Node.
    pub fn admits<'a>(&self, name: &str, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self.labels.iter().all(|requirement| requirement.holds(label(&requirement.key)))
            && self.name.iter().all(|requirement| requirement.holds(Some(name)))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.key, self.operator)?;
        if self.values.is_empty() { Ok(()) } else { write!(f, " {:?}", self.values) }
    }
}

impl Requirement {
    /// `value` is that of the label, if there is one.
    pub fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            Operator::Unknown => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_mean_what_they_do_to_the_scheduler() {
        use Operator::*;
        for (operator, present, absent) in [
            (In, false, false),
            (NotIn, true, true),
            (Exists, true, false),
            (DoesNotExist, false, true),
            (Gt, true, false),
            (Lt, false, false),
        ] {
            let requirement = Requirement { key: "k".into(), operator, values: vec!["9".into()] };
            assert_eq!(
                (requirement.holds(Some("10")), requirement.holds(None)),
                (present, absent),
                "{operator:?}"
            );
        }
    }
}
