//! Tokens, tickets and the login call.

use std::collections::BTreeMap;
use std::time::Instant;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use crate::http::Request;
use crate::ids;
use crate::json::Object;
use crate::proxmox::access::Ticket;
use crate::proxmox::{Acl, Cluster, ROOT, Version};

pub(super) enum Caller {
    Anonymous,
    Token(String),
    User(String),
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Self::Anonymous => "",
            Self::Token(name) | Self::User(name) => name,
        }
    }

    /// A token of root's is not root.
    pub fn is_root(&self) -> bool {
        self.name() == ROOT
    }

    pub fn acl<'c>(&self, cluster: &'c Cluster) -> &'c Acl {
        static NONE: Acl = Acl { grants: BTreeMap::new() };
        match self {
            Self::Anonymous => None,
            Self::Token(id) => cluster.tokens.get(id).map(|token| &token.acl),
            Self::User(name) => cluster.users.get(name).map(|user| &user.acl),
        }
        .unwrap_or(&NONE)
    }
}

/// A ticket, in the cookie or the `Authorization` header, takes precedence over a token.
pub(super) fn authenticate(cluster: &Cluster, request: &Request) -> Result<Caller, Error> {
    let credential = |header, name| named_value(request.header(header)?, name);
    if let Some(ticket) =
        credential("cookie", "PVEAuthCookie").or_else(|| credential("authorization", "PVEAuthCookie"))
    {
        return check_ticket(cluster, request, &ticket);
    }
    let token = credential("authorization", "PVEAPIToken").ok_or_else(no_ticket)?;
    let (id, secret) = token.rsplit_once('=').ok_or_else(Error::authentication_failed)?;
    match cluster.tokens.get(id) {
        Some(token) if token.secret == secret && !token.expired => Ok(Caller::Token(id.into())),
        _ if cluster.version < Version::Pve9 => Err(Error::authentication_failed()),
        Some(token) if token.secret != secret => Err(Error::bodiless(401, "invalid token value!")),
        Some(_) => Err(Error::bodiless(401, &format!("token '{id}' access expired"))),
        None => {
            let (user, name) = id.split_once('!').unwrap_or_default();
            Err(Error::bodiless(401, &format!("no such token '{name}' for user '{user}'")))
        }
    }
}

fn named_value(header: &str, name: &str) -> Option<String> {
    let value =
        header.split(';').find_map(|part| part.trim().strip_prefix(name)?.strip_prefix(['=', ' ']))?;
    Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
}

fn no_ticket() -> Error {
    Error::bodiless(401, "No ticket")
}

fn live_ticket<'c>(cluster: &'c Cluster, text: &str) -> Option<&'c Ticket> {
    cluster.tickets.get(text).filter(|ticket| {
        ticket.issued.elapsed() < cluster.ticket_lifetime && cluster.users.contains_key(&ticket.username)
    })
}

fn check_ticket(cluster: &Cluster, request: &Request, text: &str) -> Result<Caller, Error> {
    let ticket = live_ticket(cluster, text).ok_or_else(Error::authentication_failed)?;
    if ticket.awaits_second_factor {
        return Err(no_ticket());
    }
    if request.method() != "GET" && request.header("csrfpreventiontoken") != Some(&ticket.csrf_token) {
        return Err(Error::bodiless(401, "Permission denied - invalid csrf token"));
    }
    Ok(Caller::User(ticket.username.clone()))
}

pub(super) fn create_ticket(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&["username", "password", "realm", "otp", "new-format", "path", "privs", "tfa-challenge"])?;
    let (name, password) = (call.required("username")?, call.required("password")?);
    let username = match call.params.get("realm") {
        Some(realm) if !name.contains('@') => format!("{name}@{realm}"),
        _ => name.to_owned(),
    };
    // A ticket in place of the password renews it, with no second factor.
    let is_renewal = live_ticket(cluster, password)
        .is_some_and(|ticket| ticket.username == username && !ticket.awaits_second_factor);
    let user = cluster
        .users
        .get(&username)
        .filter(|user| is_renewal || user.password == password)
        .ok_or_else(|| Error::new(401, "authentication failure\n"))?;
    let awaits_second_factor = user.second_factor && !is_renewal;

    let stamp = format!("{:08X}", jiff::Timestamp::now().as_second());
    let subject = if awaits_second_factor { "!tfa!totp" } else { &username };
    // Real signatures are base64, so a client must carry `+`, `/` and `=` through unharmed.
    let text = format!("PVE:{subject}:{stamp}::{}+{}/{}==", ids::hex(24), ids::hex(24), ids::hex(24));
    let csrf_token = format!("{stamp}:{}", ids::hex(43));

    let mut data = json!({"username": username, "ticket": text, "CSRFPreventionToken": csrf_token});
    data.merge(if awaits_second_factor { json!({"NeedTFA": 1}) } else { json!({"cap": {}}) });
    data.set_some("clustername", user.acl.allows("/", None, "Sys.Audit").then_some(cluster.name.as_str()));
    cluster
        .tickets
        .insert(text, Ticket { username, csrf_token, issued: Instant::now(), awaits_second_factor });
    Ok(data)
}
