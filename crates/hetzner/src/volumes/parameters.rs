//! A StorageClass's parameters, and the labels of a new volume.

use kubemoor_core::label;
use kubemoor_provider::volumes::{Result, VolumeContext, VolumeError, create_metadata};

use crate::cloud::api::requests::HcloudLabels;

pub(super) const FORMAT_OPTIONS: &str = "fsFormatOptions";
pub(super) const MANAGED_BY: (&str, &str) = ("managed-by", "csi-driver");
const MAX_VALUE_CHARS: usize = 63;

pub(super) struct ClassParameters {
    /// From the class, and the names of the volume's objects.
    labels: HcloudLabels,
    pub format_options: String,
}

impl ClassParameters {
    pub fn read(parameters: &VolumeContext) -> Result<Self> {
        let names = [
            ("pvc-name", create_metadata::CLAIM),
            ("pvc-namespace", create_metadata::NAMESPACE),
            ("pv-name", create_metadata::VOLUME),
        ];
        let named =
            |(label, key): (&str, &str)| Some((label.to_owned(), shorten(parameters.get(key)?).to_owned()));
        let mut labels: HcloudLabels = names.into_iter().filter_map(named).collect();
        for (_, text) in parameters.iter().filter(|(key, _)| key.eq_ignore_ascii_case("labels")) {
            labels.extend(parse_labels(text).map_err(|problem| {
                let fix = "make the class anew, with labels such as team=shop,tier=db";
                VolumeError::invalid(format!("the parameter labels cannot be used: {problem}"), fix)
            })?);
        }
        let format_options = parameters.get(FORMAT_OPTIONS).cloned().unwrap_or_default();
        format_arguments(&format_options)?;
        Ok(Self { labels, format_options })
    }

    /// A new volume's labels. The class's own win over the `extra` ones.
    pub fn labels(&self, extra: &HcloudLabels) -> HcloudLabels {
        let own = (MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned());
        [own].into_iter().chain(extra.clone()).chain(self.labels.clone()).collect()
    }
}

/// Reads `key=value,other`.
pub(super) fn parse_labels(text: &str) -> std::result::Result<HcloudLabels, &'static str> {
    let pairs = text.split(',').filter(|pair| !pair.trim().is_empty());
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (key, value) = (key.trim(), shorten(value.trim()));
        if !label::is_valid_key(key) {
            return Err("a label's key is empty or invalid");
        }
        label::is_valid_value(value)
            .then(|| (key.to_owned(), value.to_owned()))
            .ok_or("a label's value is invalid")
    };
    pairs.map(label).collect()
}

/// Keeps the end of a long value, which is what tells a StatefulSet's claims apart.
fn shorten(value: &str) -> &str {
    match value.char_indices().rev().nth(MAX_VALUE_CHARS - 1) {
        Some((at, _)) if at > 0 => value[at..].trim_start_matches(|c: char| !c.is_ascii_alphanumeric()),
        _ => value,
    }
}

/// Splits `fsFormatOptions` into words as a shell would. Nothing in them is expanded.
pub(super) fn format_arguments(text: &str) -> Result<Vec<String>> {
    let refuse = |fault: &str| {
        VolumeError::invalid(
            format!("{FORMAT_OPTIONS} {fault}"),
            "make the class and its claims anew without that",
        )
    };
    let words = shlex::split(text).ok_or_else(|| refuse("has a quote that is not closed"))?;
    if words.iter().any(|word| word.contains("/dev/") || word.contains('\0')) {
        return Err(refuse("names a device, which mkfs would overwrite"));
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<ClassParameters> {
        ClassParameters::read(
            &pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        )
    }

    #[test]
    fn labels_are_the_go_driver_s() {
        let long = format!("cut-{}-0", "x".repeat(60));
        let class = read(&[("Labels", " team = shop,bare,"), (create_metadata::CLAIM, &long)]).unwrap();
        let labels = class.labels(&parse_labels("team=other,site=a").unwrap());
        let shown: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let claim = format!("pvc-name={}", &long[4..]);
        assert_eq!(shown, ["bare=", "managed-by=csi-driver", &claim, "site=a", "team=shop"]);
    }

    #[test]
    fn what_hetzner_or_mkfs_would_choke_on_is_refused() {
        for pair in [
            ("labels", "=a"),
            ("labels", "a=b c"),
            (FORMAT_OPTIONS, "-L 'a"),
            (FORMAT_OPTIONS, "-l logdev=/dev/sda"),
        ] {
            assert!(read(&[pair]).is_err(), "{pair:?}");
        }
        assert_eq!(
            format_arguments(r#"-L "my disk" -E a\ b $HOME"#).unwrap(),
            ["-L", "my disk", "-E", "a b", "$HOME"]
        );
    }
}
