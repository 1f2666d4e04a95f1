/// Declares the fields of a request. Each is optional, and one that is `None` is not sent, so that the cloud keeps its
/// value or uses its default. A field that can be cleared has an `Option` as its type, and is then sent as `null`.
///
/// `Debug` prints the JSON that would be sent.
#[macro_export]
macro_rules! request_fields {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident { $($(#[$field_attribute:meta])* $field:ident: $kind:ty,)* }
    )*) => {$(
        #[derive(Clone, Default, PartialEq, serde::Serialize)]
        $(#[$attribute])*
        $visibility struct $name {$(
            $(#[$field_attribute])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $field: Option<$kind>,
        )*}

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
            }
        }
    )*};
}
