//! The listeners, pools and monitors that a Service asks for, as far as its provider can give them.

use std::fmt;

use ipnet::IpNet;
use kubemoor_core::cluster::{Family, Protocol, ServicePort};
use kubemoor_core::{Code, Finding, Severity};

use super::{OctaviaContext, OctaviaPlan, misconfigured};
use crate::api::fields::{ListenerFields, MonitorFields, PoolFields, SessionPersistence};
use crate::api::octavia::{Listener, Version};
use crate::balancers::marks::with_tags;
use crate::config::MonitorTiming;

pub(super) const HEALTH_PATH: &str = "/healthz";
pub(super) const FORWARDED_FOR: &str = "X-Forwarded-For";

pub(super) struct Shape {
    pub is_ovn: bool,
    /// The IP families of the balancer's addresses.
    pub families: Vec<Family>,
    pub frontends: Vec<Frontend>,
    /// Who may connect, within `families`. Empty is everyone.
    pub source_ranges: Vec<IpNet>,
    /// Whether the listeners can enforce those.
    pub filters_sources: bool,
    /// Whether the Service's source ranges are unusable, in which case the current ones stay.
    pub holds_ranges: bool,
    /// Whether listeners and a floating IP may be added. False if they would admit clients that the Service excludes.
    pub may_open: bool,
    pub has_timeouts: bool,
    pub algorithm: &'static str,
}

/// One port of the Service.
pub(super) struct Frontend {
    pub index: usize,
    pub transport: Protocol,
    pub port: u16,
    pub node_port: Option<u16>,
    pub listener_protocol: &'static str,
    pub pool_protocol: &'static str,
    pub certificate: Option<String>,
    pub forwards_client_address: bool,
    pub monitor_kind: Option<&'static str>,
    /// The port that the monitor checks, if it is not the node port.
    pub monitor_port: Option<u16>,
    pub member_families: Vec<Family>,
    /// Whether the requested protocols cannot be provided. An existing listener then keeps its own, and none is
    /// added.
    pub is_held: bool,
}

impl fmt::Display for Frontend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {}/{}", self.port, self.transport.as_str())
    }
}

pub(super) fn unsupported(message: impl AsRef<str>, fix: &str) -> Finding {
    Finding::new(Code::SettingUnsupported, message, fix)
}

pub(super) fn too_old(setting: &str, needed: Version) -> Finding {
    unsupported(
        format!("{setting} needs Octavia 2.{}", needed.0),
        "remove it, or ask the cloud's operators for a newer Octavia",
    )
}

impl OctaviaContext<'_, '_> {
    /// The Service's IP families, the primary one first.
    pub fn families(&self) -> &[Family] {
        if self.service.spec.families.is_empty() { &[Family::V4] } else { &self.service.spec.families }
    }

    pub fn primary_family(&self) -> Family {
        self.families().first().copied().unwrap_or(Family::V4)
    }
}

impl Shape {
    /// `has_monitor` is used in place of the annotation's value.
    pub fn of(
        cx: &OctaviaContext<'_, '_>,
        provider: &str,
        families: Vec<Family>,
        has_monitor: Option<bool>,
        plan: &mut OctaviaPlan<'_>,
    ) -> Self {
        let is_ovn = provider == "ovn";
        let frontend = |(index, port)| Frontend::of(cx, is_ovn, &families, has_monitor, index, port);
        let mut frontends: Vec<_> = cx.service.spec.ports.iter().enumerate().map(frontend).collect();
        for frontend in &mut frontends {
            let fault =
                frontend.check_protocols(cx, is_ovn).and_then(|()| frontend.check_certificate(cx)).err();
            frontend.is_held |= fault.is_some();
            if let Some(fault) = fault.map(|fault| fault.at(Severity::Error)) {
                plan.assessment
                    .findings
                    .extend((!plan.assessment.findings.contains(&fault)).then_some(fault));
            }
        }
        let ranges = source_ranges(cx, &families).map_err(|fault| plan.note(fault)).ok();
        let mut shape = Self {
            is_ovn,
            frontends,
            holds_ranges: ranges.is_none(),
            may_open: ranges.is_some(),
            source_ranges: ranges.unwrap_or_default(),
            filters_sources: !is_ovn && cx.has(Version::ALLOWED_CIDRS),
            has_timeouts: !is_ovn && cx.has(Version::TIMEOUTS),
            algorithm: match (is_ovn, cx.options.method) {
                (false, method) => method.unwrap_or("ROUND_ROBIN"),
                (true, Some("SOURCE_IP")) => "SOURCE_IP",
                (true, _) => "SOURCE_IP_PORT",
            },
            families,
        };
        shape.may_open = shape.may_open && (shape.check_enforcement(cx, plan) || cx.options.is_internal);
        shape.note_what_is_ignored(cx, provider, plan);
        shape
    }

    /// Whether the source ranges will be in force, or need not be.
    fn check_enforcement(&self, cx: &OctaviaContext<'_, '_>, plan: &mut OctaviaPlan<'_>) -> bool {
        if self.filters_sources || (self.is_ovn && cx.config.manages_security_groups) || !self.restricts(cx) {
            return true;
        }
        let (cause, remedy) = if self.is_ovn {
            ("provider ovn cannot enforce source ranges by itself", "set manage-security-groups = true")
        } else {
            (
                "source ranges need Octavia 2.12",
                "remove them, or ask the cloud's operators for a newer Octavia",
            )
        };
        plan.assessment.may_open_unrestricted(cx.request, cause, remedy)
    }

    /// Whether the Service's source ranges exclude any client of the balancer's addresses.
    pub fn restricts(&self, cx: &OctaviaContext<'_, '_>) -> bool {
        cx.service.restricts_sources() && !self.is_open(self.source_ranges.iter().copied())
    }

    fn note_what_is_ignored(&self, cx: &OctaviaContext<'_, '_>, provider: &str, plan: &mut OctaviaPlan<'_>) {
        let options = &cx.options;
        let has_timeouts = options.timeouts.iter().any(Option::is_some);
        let has_tags = [&options.balancer_tags, &options.listener_tags, &options.pool_tags]
            .iter()
            .any(|tags| !tags.is_empty());
        if has_timeouts && !self.has_timeouts {
            plan.note(unsupported(
                format!("provider {provider} has no timeouts here"),
                "remove the timeout annotations",
            ));
        }
        if let Some(method) = options.method.filter(|method| *method != self.algorithm) {
            let message =
                format!("provider {provider} has no lb-method {method}, so {} is used", self.algorithm);
            plan.note(unsupported(message, "set lb-method to SOURCE_IP_PORT or SOURCE_IP"));
        }
        if has_tags && !cx.has(Version::TAGS) {
            plan.note(too_old("a tag", Version::TAGS));
        }
        if let Some(frontend) = self.frontends.iter().find(|frontend| frontend.node_port.is_none()) {
            let message = format!("{frontend} has no node port, so it gets no members");
            plan.note(unsupported(
                message,
                "set allocateLoadBalancerNodePorts to true, or give it a nodePort",
            ));
        }
    }

    /// Whether a list of ranges lets everyone in. The Go controller writes that as `0.0.0.0/0`.
    pub fn is_open(&self, ranges: impl Iterator<Item = IpNet>) -> bool {
        let ranges: Vec<_> = ranges.collect();
        let covers = |family: &Family| {
            ranges.iter().any(|range| range.prefix_len() == 0 && Family::of(range.addr()) == *family)
        };
        ranges.is_empty() || self.families.iter().all(covers)
    }

    /// In the order of [`Listener::DEFAULT_TIMEOUTS`]. There are none if the provider has none.
    pub fn timeouts(&self, cx: &OctaviaContext<'_, '_>) -> impl Iterator<Item = u32> {
        let all = Listener::DEFAULT_TIMEOUTS.into_iter().zip(cx.options.timeouts);
        all.filter(|_| self.has_timeouts).map(|(default, wanted)| wanted.unwrap_or(default))
    }

    pub fn new_listener(&self, cx: &OctaviaContext<'_, '_>, frontend: &Frontend) -> ListenerFields {
        let has_ranges = self.filters_sources && !self.source_ranges.is_empty();
        let mut fields = ListenerFields {
            name: Some(cx.marks.child_name("listener", frontend.index)),
            protocol: Some(frontend.listener_protocol),
            protocol_port: Some(frontend.port),
            connection_limit: Some(cx.options.connection_limit),
            tags: cx
                .has(Version::TAGS)
                .then(|| with_tags(vec![cx.marks.name.clone()], &cx.options.listener_tags)),
            allowed_cidrs: has_ranges.then(|| self.source_ranges.clone()),
            default_tls_container_ref: frontend.certificate.clone(),
            insert_headers: frontend
                .forwards_client_address
                .then(|| [(FORWARDED_FOR.into(), "true".into())].into()),
            ..ListenerFields::default()
        };
        for (field, timeout) in fields.timeouts_mut().into_iter().zip(self.timeouts(cx)) {
            *field = Some(timeout);
        }
        fields
    }

    pub fn new_pool(&self, cx: &OctaviaContext<'_, '_>, frontend: &Frontend) -> PoolFields {
        let has_tags = cx.has(Version::TAGS) && !cx.options.pool_tags.is_empty();
        PoolFields {
            name: Some(cx.marks.child_name("pool", frontend.index)),
            protocol: Some(frontend.pool_protocol),
            lb_algorithm: Some(self.algorithm),
            session_persistence: cx
                .service
                .spec
                .has_client_ip_affinity
                .then_some(Some(SessionPersistence::SourceIp)),
            tags: has_tags.then(|| with_tags(Vec::new(), &cx.options.pool_tags)),
            ..PoolFields::default()
        }
    }
}

impl Frontend {
    fn of(
        cx: &OctaviaContext<'_, '_>,
        is_ovn: bool,
        families: &[Family],
        has_monitor: Option<bool>,
        index: usize,
        port: &ServicePort,
    ) -> Self {
        let (options, is_tcp, plain) = (&cx.options, port.protocol == Protocol::Tcp, port.protocol.as_str());
        let certificate = options.certificate.clone().filter(|_| is_tcp);
        let forwards_client_address = options.forwards_client_address && is_tcp;
        let (listener_protocol, pool_protocol) = match (&certificate, forwards_client_address) {
            (Some(_), _) => ("TERMINATED_HTTPS", "HTTP"),
            (None, true) => ("HTTP", "HTTP"),
            (None, false) => (plain, plain),
        };

        let health_port = cx.service.spec.health_check_node_port;
        // Under the Local policy, only a monitor keeps traffic from the Nodes that have no pod.
        let has_monitor = has_monitor.unwrap_or(cx.config.creates_monitors || health_port.is_some());
        let can_use_http = !is_ovn && (is_tcp || cx.has(Version::HTTP_MONITORS_FOR_UDP));
        let monitor_port = health_port.filter(|_| has_monitor && can_use_http);
        let monitor_kind = match port.protocol {
            _ if monitor_port.is_some() => Some("HTTP"),
            Protocol::Udp => Some("UDP-CONNECT"),
            Protocol::Sctp if is_ovn => None,
            _ => Some(plain),
        };

        // A proxy translates between IP families. A balancer that only forwards packets needs members in each family.
        let mut member_families: Vec<_> =
            cx.families().iter().copied().filter(|family| families.contains(family)).collect();
        if (is_tcp && !is_ovn) || member_families.is_empty() {
            member_families = vec![cx.primary_family()];
        }
        Self {
            index,
            transport: port.protocol,
            port: port.port,
            node_port: port.node_port,
            listener_protocol,
            pool_protocol: options.proxy.filter(|_| is_tcp).unwrap_or(pool_protocol),
            certificate,
            forwards_client_address,
            monitor_kind: monitor_kind.filter(|_| has_monitor),
            monitor_port,
            member_families,
            is_held: is_tcp && cx.faults.holds(&["proxy-protocol", "x-forwarded-for"]),
        }
    }

    /// Fails if the provider cannot serve these protocols. Falling back to others would break the Service's clients
    /// or pods.
    fn check_protocols(&self, cx: &OctaviaContext<'_, '_>, is_ovn: bool) -> Result<(), Finding> {
        let needs_proxy = [
            ("default-tls-container-ref", self.certificate.is_some()),
            ("proxy-protocol", self.pool_protocol.starts_with("PROXY")),
            ("x-forwarded-for", self.forwards_client_address),
        ];
        if let Some((name, _)) = needs_proxy.iter().find(|(_, is_on)| *is_on && is_ovn) {
            Err(unsupported(
                format!("provider ovn only forwards packets, so it cannot do {name}"),
                "remove it, or use lb-provider = amphora",
            ))
        } else if self.pool_protocol == "PROXYV2" && !cx.has(Version::PROXY_V2) {
            Err(too_old("proxy-protocol v2", Version::PROXY_V2))
        } else if self.transport == Protocol::Sctp && !cx.has(Version::SCTP) {
            Err(too_old("an SCTP port", Version::SCTP))
        } else {
            Ok(())
        }
    }

    /// Checks that the certificate exists, so that a working listener is not removed for one that Octavia would
    /// refuse.
    fn check_certificate(&self, cx: &OctaviaContext<'_, '_>) -> Result<(), Finding> {
        let Some(reference) = &self.certificate else { return Ok(()) };
        let fix =
            "correct default-tls-container-ref; if it is not in Barbican, set container-store = external";
        match cx.snapshot.certificates.get(reference) {
            None | Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => {
                Err(misconfigured(format!("Barbican has no container or secret {reference}"), fix))
            }
            Some(Err(error)) => {
                Err(misconfigured(format!("certificate {reference} cannot be looked up"), fix)
                    .with("cause", &error.detail))
            }
        }
    }

    pub fn is_on_port_of(&self, listener: &Listener) -> bool {
        listener.protocol_port == self.port && listener.transport() == self.transport.as_str()
    }

    /// The fields that can change. `None` if the port has no monitor.
    pub fn monitor_settings(&self, timing: MonitorTiming) -> Option<MonitorFields> {
        let is_http = self.monitor_kind? == "HTTP";
        Some(MonitorFields {
            delay: Some(timing.delay),
            timeout: Some(timing.timeout),
            max_retries: Some(timing.max_retries),
            max_retries_down: Some(timing.max_retries_down),
            url_path: is_http.then_some(HEALTH_PATH),
            http_method: is_http.then_some("GET"),
            expected_codes: is_http.then_some("200"),
            ..MonitorFields::default()
        })
    }

    pub fn new_monitor(&self, cx: &OctaviaContext<'_, '_>) -> Option<MonitorFields> {
        Some(MonitorFields {
            name: Some(cx.marks.child_name("monitor", self.index)),
            kind: self.monitor_kind,
            ..self.monitor_settings(cx.options.monitor)?
        })
    }
}

fn source_ranges(cx: &OctaviaContext<'_, '_>, families: &[Family]) -> Result<Vec<IpNet>, Finding> {
    let all = cx.service.source_ranges()?;
    let mut usable: Vec<_> =
        all.iter().copied().filter(|range| families.contains(&Family::of(range.addr()))).collect();
    usable.sort_unstable();
    usable.dedup();
    // To Octavia, no range at all means everyone.
    if usable.is_empty() && !all.is_empty() {
        Err(misconfigured("no source range is of the load balancer's IP family", "add one that is"))
    } else {
        Ok(usable)
    }
}
