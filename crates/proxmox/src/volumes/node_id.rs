use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

/// What the node plugin calls its Node: `<name>` or `<name>/<vmid>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeId {
    pub name: String,
    /// Only a hint, as a cloned VM inherits its template's.
    pub vmid: Option<u32>,
}

impl NodeId {
    /// Takes a missing VMID from an SMBIOS serial such as `h=web-1;i=120`.
    pub fn with_serial(self, serial: &str) -> Self {
        let listed = serial.trim().rsplit(';').find_map(|entry| entry.strip_prefix("i="));
        let listed = listed.and_then(|vmid| vmid.parse().ok()).map(NonZeroU32::get);
        Self { vmid: self.vmid.or(listed), ..self }
    }
}

impl FromStr for NodeId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, vmid) = text.split_once('/').unwrap_or((text, "0"));
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || "-._".contains(character));
        match vmid.parse() {
            Ok(vmid) if is_name => Ok(Self { name: name.to_owned(), vmid: (vmid != 0).then_some(vmid) }),
            _ => Err("a node ID is a Node's name, or <name>/<vmid>"),
        }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.vmid.map_or(Ok(()), |vmid| write!(f, "/{vmid}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vmid_comes_from_the_flag_and_else_from_the_serial() {
        let id = |flag: &str, serial| flag.parse::<NodeId>().unwrap().with_serial(serial).to_string();
        assert_eq!(id("web-1", "h=web-1;i=120\n"), "web-1/120");
        assert_eq!(id("web-1/7", "i=120"), "web-1/7");
        for serial in ["", "Not Specified", "i=x", "i=0", "api=3"] {
            assert_eq!(id("web-1", serial), "web-1");
        }
        for text in ["", "/1", "a/", "a/b", "../1", "a b", "a?x=1"] {
            assert!(text.parse::<NodeId>().is_err(), "{text}");
        }
    }
}
