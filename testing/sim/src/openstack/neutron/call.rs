//! A call to Neutron, and the checks that all writes share.

use serde_json::Value;

use super::Error;
use crate::http::{PathParams, Request};
use crate::openstack::Region;
use crate::openstack::input::{self, Attribute, Input, Kind, Schema, optional};
use crate::openstack::keystone::Caller;

/// How a creation names its project.
pub(super) const OWNER: &[Attribute] =
    &[optional("project_id", Kind::Text), optional("tenant_id", Kind::Text)];

pub(super) struct Call<'c> {
    pub request: &'c Request,
    pub caller: Caller<'c>,
    pub path: PathParams,
}

impl Call<'_> {
    pub fn body(&self, root: &'static str, schema: Schema) -> Result<Value, Error> {
        Ok(input::parse(&self.request.body, root, Kind::Object(schema), 0)?)
    }

    /// The project that a new resource is for.
    pub fn owner(&self, body: &Value) -> Result<String, Error> {
        let named = body.read("project_id").or_else(|| body.read("tenant_id"));
        match named.or_else(|| self.caller.project_id.map(String::from)) {
            Some(project_id) if self.caller.may_read(&project_id) => Ok(project_id),
            _ => Err(Error::http(
                400,
                "Specifying 'project_id' or 'tenant_id' other than the authenticated project in request requires admin privileges",
            )),
        }
    }

    /// Honours `If-Match: revision_number=<n>`.
    pub fn check_revision(&self, region: &Region, current: u64) -> Result<(), Error> {
        let header = self.request.header("if-match").filter(|_| region.neutron.has("revision-if-match"));
        let mut conditions = header.into_iter().flat_map(|header| header.split(','));
        let Some(wanted) =
            conditions.find_map(|part| part.trim().trim_matches('"').strip_prefix("revision_number="))
        else {
            return Ok(());
        };
        match wanted.parse::<u64>() {
            Ok(wanted) if wanted == current => Ok(()),
            Ok(_) => Err(Error::new(
                412,
                "RevisionNumberConstraintFailed",
                format!("Constrained to {wanted}, but current revision is {current}"),
            )),
            Err(_) => Err(Error::new(
                400,
                "BadRequest",
                "Revision number etag must be in the format of revision_number=<int>",
            )),
        }
    }
}

/// Refuses one more where `used` has reached the quota.
pub(super) fn check_quota(resource: &str, quota: Option<usize>, used: usize) -> Result<(), Error> {
    if quota.is_some_and(|quota| used >= quota) { Err(Error::over_quota(resource)) } else { Ok(()) }
}
