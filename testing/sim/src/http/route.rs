//! Tables from method and path template to handler.

use percent_encoding::percent_decode_str;

/// What a call asks for, as it is counted.
#[derive(Clone, Copy)]
pub(crate) struct Operation {
    /// A path in which `{name}` stands for any one segment.
    pub template: &'static str,
    pub is_login: bool,
}

pub(crate) struct Route<H> {
    pub method: &'static str,
    pub operation: Operation,
    pub handler: H,
}

impl<H> Route<H> {
    pub const fn new(method: &'static str, template: &'static str, handler: H) -> Self {
        Self { method, operation: Operation { template, is_login: false }, handler }
    }

    pub const fn get(template: &'static str, handler: H) -> Self {
        Self::new("GET", template, handler)
    }

    /// A `POST` that trades credentials for a session.
    pub const fn login(template: &'static str, handler: H) -> Self {
        Self { method: "POST", operation: Operation { template, is_login: true }, handler }
    }
}

/// The decoded segments that stood for a template's `{name}`s.
#[derive(Default)]
pub(crate) struct PathParams(Vec<(&'static str, String)>);

impl PathParams {
    /// The segment for `name`; empty if the template has none.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }
}

/// The first route that fits. A trailing slash makes no difference.
pub(crate) fn find_route<'r, H>(
    routes: &'r [Route<H>],
    method: &str,
    path: &str,
) -> Option<(&'r Route<H>, PathParams)> {
    routes
        .iter()
        .filter(|route| route.method == method)
        .find_map(|route| Some((route, capture(route.operation.template, path)?)))
}

fn capture(template: &'static str, path: &str) -> Option<PathParams> {
    let mut segments = path.trim_end_matches('/').split('/');
    let mut params = PathParams::default();
    for expected in template.trim_end_matches('/').split('/') {
        let segment = segments.next()?;
        match expected.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => params.0.push((name, percent_decode_str(segment).decode_utf8_lossy().into_owned())),
            None if expected == segment => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(params)
}
