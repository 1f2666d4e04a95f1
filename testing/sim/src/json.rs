//! Building JSON objects whose members come and go.

use serde_json::Value;

pub(crate) trait Object {
    /// Sets a member if there is a value, and leaves it absent (not null) otherwise.
    fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>);

    /// Adds all members of another object.
    fn merge(&mut self, members: Value);

    /// Empties the member `key` if it is an array, and drops its paging links, `<key>_links`.
    fn clear_collection(&mut self, key: &str);
}

impl Object for Value {
    fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let (Some(object), Some(value)) = (self.as_object_mut(), value) {
            object.insert(key.into(), value.into());
        }
    }

    fn merge(&mut self, members: Value) {
        if let (Some(object), Value::Object(members)) = (self.as_object_mut(), members) {
            object.extend(members);
        }
    }

    fn clear_collection(&mut self, key: &str) {
        if let Some(object) = self.as_object_mut()
            && let Some(Value::Array(entries)) = object.get_mut(key)
        {
            entries.clear();
            object.remove(&format!("{key}_links"));
        }
    }
}

/// An object with one member. Unlike `json!`, this moves the value in instead of copying it.
pub(crate) fn wrap(key: &str, value: impl Into<Value>) -> Value {
    Value::Object([(key.to_owned(), value.into())].into_iter().collect())
}
