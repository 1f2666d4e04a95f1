//! What Kubernetes accepts as a label.

const MAX_LENGTH: usize = 63;
/// The fix for a name or value that is not valid.
pub const ADVICE: &str =
    "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

/// Whether `c` may stand inside a label value.
pub fn is_value_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

pub fn is_valid_value(value: &str) -> bool {
    value.len() <= MAX_LENGTH && value.chars().all(is_value_char) && trim(value) == value
}

pub fn is_valid_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    !name.is_empty() && is_valid_value(name) && prefix.is_none_or(is_dns_subdomain)
}

pub fn is_dns_subdomain(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && trim(part) == part
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Makes `text` a label value: each run of other characters becomes one `-`, and the result is
/// trimmed and cut to length. A valid value is unchanged. `None` when nothing is left.
pub fn to_value(text: &str) -> Option<String> {
    let runs: Vec<_> = text.split(|c| !is_value_char(c)).filter(|run| !run.is_empty()).collect();
    let joined = runs.join("-");
    let trimmed = trim(&joined);
    let value = trim(&trimmed[..trimmed.len().min(MAX_LENGTH)]);
    (!value.is_empty()).then(|| value.to_owned())
}

fn trim(text: &str) -> &str {
    text.trim_matches(['-', '_', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_become_valid_values() {
        let long = format!("{} b", "a".repeat(62));
        for (name, value) in [
            ("eu-west-1a", Some("eu-west-1a")),
            ("AZ 1 (Zürich)", Some("AZ-1-Z-rich")),
            ("_rack - 7.", Some("rack---7")),
            (&long, Some(&long[..62])),
            ("東京", None),
        ] {
            assert_eq!(to_value(name).as_deref(), value);
            assert!(value.is_none_or(is_valid_value));
        }
    }

    #[test]
    fn keys_follow_the_kubernetes_grammar() {
        for key in ["a", "example.com/A_b", "node-role.kubernetes.io/node"] {
            assert!(is_valid_key(key), "{key}");
        }
        for key in ["", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", "a/b_", "a+b"] {
            assert!(!is_valid_key(key), "{key}");
        }
    }
}
