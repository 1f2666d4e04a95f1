//! Which proxy leads to a server, by Go's rules.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// An HTTP, HTTPS or SOCKS5 proxy, with its credentials.
pub(super) struct Proxy(pub Intercept);

impl Proxy {
    pub fn parse(url: &str) -> Option<Self> {
        Self::unless_exempt(url, "", &Uri::from_static("https://server"))
    }

    pub fn from_environment(server: &Uri) -> Result<Option<Self>, String> {
        Self::choose(server, |name| std::env::var(name).ok())
    }

    fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let either_case = |name: &str| {
            [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty())
        };
        let is_plain = server.scheme_str() == Some("http");
        let (name, usual_port) = if is_plain { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
        let Some(url) = either_case(name).filter(|_| !is_loopback(server)) else { return Ok(None) };

        // Translate `NO_PROXY` for hyper-util, which does not support ports or `*.`, and whose `*` does not match IP
        // addresses.
        let (list, port) =
            (either_case("NO_PROXY").unwrap_or_default(), server.port_u16().unwrap_or(usual_port));
        let own_port = format!(":{port}");
        let entries = list.split(',').map(str::trim).map(|entry| match entry {
            "*" => "*,0.0.0.0/0,::/0",
            _ => entry
                .strip_suffix(&own_port)
                .unwrap_or(entry)
                .trim_start_matches('*')
                .trim_matches(['[', ']']),
        });
        let exempt = entries.collect::<Vec<_>>().join(",");
        // The URL is not shown, as it may hold a password.
        match Self::parse(&url) {
            None if Self::unless_exempt("proxy", &exempt, server).is_some() => {
                Err(format!("{name} is no HTTP or SOCKS5 proxy"))
            }
            _ => Ok(Self::unless_exempt(&url, &exempt, server)),
        }
    }

    fn unless_exempt(url: &str, exempt: &str, server: &Uri) -> Option<Self> {
        let proxy = Matcher::builder().all(url.trim()).no(exempt).build().intercept(server)?;
        (!matches!(proxy.uri().scheme_str(), Some("socks4" | "socks4a"))).then_some(Self(proxy))
    }
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &'static str, proxy: &str, exempt: &str) -> Result<bool, String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some(proxy.to_owned()),
            "NO_PROXY" => Some(exempt.to_owned()),
            _ => None,
        };
        Proxy::choose(&Uri::from_static(server), variable).map(|proxy| proxy.is_some())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let (named, numbered) = ("https://api.corp.example:6443", "https://192.0.2.1:6443");
        for (server, exempt, expected) in [
            (numbered, "", true),
            (numbered, "192.0.2.2,", true),
            (numbered, "192.0.2.1,", false),
            (numbered, ", what?/ ,192.0.2.0/24", false),
            (numbered, "*", false),
            (numbered, "192.0.2.1:6443", false),
            (numbered, "192.0.2.1:443", true),
            (named, "*.corp.example", false),
            (named, "corp.example", false),
            (named, "orp.example", true),
            ("https://[2001:db8::1]", "[2001:db8::1]:443", false),
            ("https://127.0.0.1:6443", "", false),
            ("http://192.0.2.1", "", false),
        ] {
            assert_eq!(
                is_proxied(server, "proxy.example:3128", exempt),
                Ok(expected),
                "{server} with {exempt}"
            );
        }
    }

    #[test]
    fn an_unusable_proxy_is_an_error_only_where_it_is_needed_and_is_not_shown() {
        let (server, proxy) = ("https://192.0.2.1", "ftp://user:hunter2@proxy.example");
        assert_eq!(is_proxied(server, proxy, ""), Err("HTTPS_PROXY is no HTTP or SOCKS5 proxy".to_owned()));
        assert_eq!(is_proxied(server, proxy, "192.0.2.1"), Ok(false));
    }
}
