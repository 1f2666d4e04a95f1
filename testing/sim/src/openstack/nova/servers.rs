//! `/servers`: which servers a call gets to see.

use std::cmp::Reverse;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::{Call, paging, server_view};
use crate::json::wrap;
use crate::openstack::fault::Fault;
use crate::openstack::{Region, Server};

/// From this microversion, servers in a down cell appear as stubs.
const STUBS_SINCE: u32 = 69;

type View = fn(&Call, &str, &Server) -> Value;

pub(super) fn list(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    list_as(region, call, server_view::summary, server_view::summary_stub)
}

pub(super) fn list_details(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    list_as(region, call, server_view::details, server_view::details_stub)
}

pub(super) fn show(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let id = call.path.get("id");
    let not_found = || Fault::new(404, format!("Instance {id} could not be found."));
    let server = region.servers.get(id).ok_or_else(not_found)?;
    let may_read = call.caller.may_read(&server.project_id);
    // Only the cell's database filters by project. Without it, the policy refuses instead.
    match (is_in_down_cell(region, server), may_read) {
        (false, true) => Ok(wrap("server", server_view::shown(call, id, server))),
        (false, false) => Err(not_found()),
        (true, _) if call.microversion < STUBS_SINCE => Err(Fault::typical(500)),
        (true, true) => Ok(wrap("server", server_view::shown_stub(call, id, server))),
        (true, false) => Err(Fault::typical(403)),
    }
}

fn list_as(region: &Region, call: &Call, view: View, stub: View) -> Result<Value, Fault> {
    let filter = Filter::parse(call)?;
    let size = paging::size(region, call)?;
    let marker = find_marker(region, call)?;

    let (mut unreachable, mut reachable): (Vec<_>, Vec<_>) = region
        .servers
        .iter()
        .filter(|&(id, server)| {
            marker.is_none_or(|marker| rank(id, server) > marker) && filter.admits(call, server)
        })
        .partition(|(_, server)| is_in_down_cell(region, server));
    reachable.sort_unstable_by_key(|&(id, server)| rank(id, server));
    if call.microversion < STUBS_SINCE || call.request.query.keys().any(|key| key != "all_tenants") {
        unreachable.clear();
    }

    let stubs = unreachable.into_iter().map(|(id, server)| stub(call, id, server));
    let entries = stubs.chain(reachable.into_iter().map(|(id, server)| view(call, id, server)));
    Ok(paging::page(call, "servers", size, entries))
}

/// A server's place in a list: the newest comes first.
type Rank<'r> = Reverse<(jiff::Timestamp, &'r str)>;

fn rank<'r>(id: &'r str, server: &Server) -> Rank<'r> {
    Reverse((server.created, id))
}

fn find_marker<'r>(region: &'r Region, call: &Call) -> Result<Option<Rank<'r>>, Fault> {
    let Some(marker) = call.request.query.get("marker") else { return Ok(None) };
    match region.servers.get_key_value(marker) {
        Some((_, server)) if is_in_down_cell(region, server) => Err(Fault::typical(500)),
        Some((id, server)) if call.caller.may_read(&server.project_id) => Ok(Some(rank(id, server))),
        _ => Err(paging::unknown_marker(marker)),
    }
}

fn is_in_down_cell(region: &Region, server: &Server) -> bool {
    region.down_cells.contains(&server.cell)
}

struct Filter<'c> {
    all_projects: bool,
    name: Option<Regex>,
    statuses: Vec<&'c str>,
    tags: Vec<&'c str>,
}

impl<'c> Filter<'c> {
    fn parse(call: &'c Call) -> Result<Self, Fault> {
        let query = &call.request.query;
        let all_projects = query
            .get("all_tenants")
            .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        if all_projects && !call.caller.is_admin {
            return Err(Fault::typical(403));
        }
        // Unanchored, and blind to case as on MySQL with its default collation.
        let name = query.get("name").map(|pattern| RegexBuilder::new(pattern).case_insensitive(true).build());
        let name =
            name.transpose().map_err(|_| Fault::new(400, "Invalid input for query parameters name."))?;
        let tags = query.get("tags").filter(|_| call.microversion >= 26);
        let tags = tags.into_iter().flat_map(|tags| tags.split(',')).collect();
        Ok(Self { all_projects, name, statuses: query.all("status"), tags })
    }

    fn admits(&self, call: &Call, server: &Server) -> bool {
        let has_status = if self.statuses.is_empty() {
            server.status != "SOFT_DELETED"
        } else {
            self.statuses.iter().any(|status| status.eq_ignore_ascii_case(&server.status))
        };
        (self.all_projects || call.caller.owns(&server.project_id))
            && has_status
            && self.name.as_ref().is_none_or(|name| name.is_match(&server.name))
            && self.tags.iter().all(|wanted| server.tags.iter().any(|tag| tag == wanted))
    }
}
