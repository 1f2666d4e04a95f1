use serde_json::Value;

/// Removes null fields, and the objects that are then empty, so that the cloud keeps their values or uses its
/// defaults.
pub fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let pruned = fields.into_iter().map(|(name, field)| (name, without_nulls(field)));
    let kept: serde_json::Map<_, _> = pruned.filter(|(_, field)| !field.is_null()).collect();
    if kept.is_empty() { Value::Null } else { kept.into() }
}
