//! Dedicated servers, and the limits of the web service that lists them.

mod api;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub(super) use api::Api;

const FAILURES_BEFORE_LOCKOUT: u32 = 3;
const HOUR: Duration = Duration::from_secs(3600);

/// The state of Robot.
#[derive(Clone, Debug)]
pub struct Robot {
    /// The web service user.
    pub user: String,
    /// Its password.
    pub password: String,
    /// Servers by number.
    pub servers: BTreeMap<u32, RobotServer>,
    /// Shared by `/server` and `/server/{number}`; 200 an hour.
    pub server_limit: CallLimit,
    /// For `/reset/{number}`; 500 an hour.
    pub reset_limit: CallLimit,
    /// How long failed logins are remembered, and so how long a lockout lasts; ten minutes.
    pub lockout: Duration,
    failed_logins: u32,
    /// The failures that count towards a lockout, and when the last one was.
    strikes: Option<(u32, Instant)>,
}

impl Default for Robot {
    fn default() -> Self {
        Self {
            user: super::ROBOT_USER.into(),
            password: super::ROBOT_PASSWORD.into(),
            servers: BTreeMap::new(),
            server_limit: CallLimit::new(200, HOUR),
            reset_limit: CallLimit::new(500, HOUR),
            lockout: Duration::from_secs(600),
            failed_logins: 0,
            strikes: None,
        }
    }
}

impl Robot {
    /// How many calls have ever come with wrong credentials.
    pub fn failed_logins(&self) -> u32 {
        self.failed_logins
    }

    /// Whether three failed logins have blocked all calls, even with the right password.
    pub fn is_locked_out(&self) -> bool {
        self.recent_strikes() >= FAILURES_BEFORE_LOCKOUT
    }

    /// Ends a lockout and forgets the failures that led to it.
    pub fn lift_lockout(&mut self) {
        self.strikes = None;
    }

    fn recent_strikes(&self) -> u32 {
        self.strikes.filter(|(_, last)| last.elapsed() < self.lockout).map_or(0, |(count, _)| count)
    }

    fn record_failed_login(&mut self) {
        self.failed_logins = self.failed_logins.saturating_add(1);
        if !self.is_locked_out() {
            self.strikes = Some((self.recent_strikes() + 1, Instant::now()));
        }
    }
}

/// A number of calls for each fixed interval.
#[derive(Clone, Debug)]
pub struct CallLimit {
    /// The calls allowed.
    pub max: u32,
    /// The calls made in this interval.
    pub used: u32,
    /// The interval's length.
    pub interval: Duration,
    began: Instant,
}

impl CallLimit {
    /// A limit whose first interval begins now.
    pub fn new(max: u32, interval: Duration) -> Self {
        Self { max, used: 0, interval, began: Instant::now() }
    }

    fn take(&mut self) -> bool {
        if self.began.elapsed() >= self.interval {
            *self = Self::new(self.max, self.interval);
        }
        let is_allowed = self.used < self.max;
        self.used += u32::from(is_allowed);
        is_allowed
    }
}

/// A dedicated server. Its number is its key in [`Robot::servers`].
#[derive(Clone, Debug)]
pub struct RobotServer {
    /// Its name, which may be empty.
    pub name: String,
    /// Its main IPv4 address; a server ordered without one has none.
    pub ipv4: Option<String>,
    /// Its IPv6 network without a prefix length, such as `2001:db8:1::`.
    pub ipv6_net: Option<String>,
    /// The product, such as `AX41-NVMe` or `Server Auction`.
    pub product: String,
    /// The data centre, in upper case.
    pub dc: String,
    /// `ready` or `in process`.
    pub status: String,
    /// Whether it has been cancelled.
    pub cancelled: bool,
    /// `running`, `shut off` or `not supported`. With none, the server has no reset option at all.
    pub operating_status: Option<String>,
}

impl RobotServer {
    /// A running `AX41-NVMe` in `FSN1-DC14` with no addresses.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ipv4: None,
            ipv6_net: None,
            product: "AX41-NVMe".into(),
            dc: "FSN1-DC14".into(),
            status: "ready".into(),
            cancelled: false,
            operating_status: Some("running".into()),
        }
    }

    /// Sets its IPv4 address.
    pub fn ipv4(self, address: &str) -> Self {
        Self { ipv4: Some(address.into()), ..self }
    }

    /// Sets its IPv6 network, without a prefix length.
    pub fn ipv6_net(self, network: &str) -> Self {
        Self { ipv6_net: Some(network.into()), ..self }
    }

    /// Sets its product.
    pub fn product(self, product: &str) -> Self {
        Self { product: product.into(), ..self }
    }

    /// Sets its data centre.
    pub fn at(self, dc: &str) -> Self {
        Self { dc: dc.into(), ..self }
    }
}
