//! Kubernetes' label selector syntax, for the `node-selector` annotation.

use kubemoor_core::cluster::{Operator, Requirement};
use kubemoor_core::label;

pub(super) fn parse(text: &str) -> Option<Vec<Requirement>> {
    if text.trim().is_empty() {
        return Some(Vec::new());
    }
    let mut is_in_set = false;
    let separates = |c: char| {
        is_in_set = c == '(' || (is_in_set && c != ')');
        c == ',' && !is_in_set
    };
    text.split(separates).map(|part| requirement(part.trim())).collect()
}

fn requirement(text: &str) -> Option<Requirement> {
    const COMPARISONS: [(&str, Operator); 5] = [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
        (">", Operator::Gt),
        ("<", Operator::Lt),
    ];
    let compared = COMPARISONS.iter().find_map(|&(sign, operator)| Some((text.split_once(sign)?, operator)));
    let (key, operator, values) = if let Some((head, set)) = text.split_once('(') {
        let (key, word) = head.trim().rsplit_once(char::is_whitespace)?;
        let (_, operator) =
            [("in", Operator::In), ("notin", Operator::NotIn)].into_iter().find(|(name, _)| *name == word)?;
        (key, operator, set.strip_suffix(')')?.split(',').collect())
    } else if let Some(((key, value), operator)) = compared {
        (key, operator, vec![value])
    } else {
        text.strip_prefix('!')
            .map_or((text, Operator::Exists, vec![]), |key| (key, Operator::DoesNotExist, vec![]))
    };
    let (key, values): (_, Vec<_>) =
        (key.trim(), values.into_iter().map(|value| value.trim().to_owned()).collect());
    let is_valid = |value: &String| match operator {
        Operator::Gt | Operator::Lt => value.parse::<i64>().is_ok(),
        _ => label::is_valid_value(value),
    };
    (label::is_valid_key(key) && values.iter().all(is_valid)).then(|| Requirement {
        key: key.to_owned(),
        operator,
        values,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_do_to_kubectl() {
        let label = |key: &str| {
            [("tier", "edge"), ("size", "4"), ("a.io/role", "")].into_iter().find(|(k, _)| *k == key)
        };
        let selects =
            |text| parse(text).map(|all| all.iter().all(|one| one.holds(label(&one.key).map(|(_, v)| v))));
        for text in [
            "",
            "tier=edge",
            " tier == edge , size>3",
            "tier in (core, edge),!gpu",
            "a.io/role=",
            "x notin(y)",
        ] {
            assert_eq!(selects(text), Some(true), "{text}");
        }
        for text in ["tier!=edge", "gpu", "size<4", "tier notin (edge)", "tier=edge,size=5"] {
            assert_eq!(selects(text), Some(false), "{text}");
        }
        for text in [
            "tier=edge,",
            "tier in edge",
            "tier in (a",
            "tier: edge",
            "size>big",
            "=x",
            "a=b=c",
            "tier of (a)",
        ] {
            assert_eq!(selects(text), None, "{text}");
        }
    }
}
