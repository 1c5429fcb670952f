//! Who may speak to the HTTP edge.

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};
use url::Host;

use super::Edge;
use super::response::Refusal;
use crate::gateway::Caller;

impl Edge {
    /// A web page can point its own name at us, or post to us from its own origin. Neither is let in.
    pub(super) fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_address = |host: &Authority| !matches!(Host::parse(host.host()), Ok(Host::Domain(_)) | Err(_));
        let Some(host) = host.filter(|host| self.is_ours(host) || !self.is_loopback && is_address(host)) else {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "that Host is not ours; name it with --allow-host"));
        };
        let is_trusted = |origin: Uri| origin.authority().is_some_and(|origin| *origin == host || self.is_ours(origin));
        match headers.get(ORIGIN) {
            Some(origin) if !Uri::try_from(origin.as_bytes()).is_ok_and(is_trusted) => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "that Origin is not ours"))
            }
            _ => Ok(()),
        }
    }

    fn is_ours(&self, authority: &Authority) -> bool {
        let host = authority.host();
        let mut names = self.options.hosts.iter().map(String::as_str).chain(["localhost"]);
        let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        address.is_ok_and(|address| address.is_loopback()) || names.any(|name| name.eq_ignore_ascii_case(host))
    }

    /// A token that is sent must be good, even where none is needed.
    pub(super) fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let refusal = |cause: &dyn std::fmt::Display| Refusal::new(StatusCode::UNAUTHORIZED, cause);
        let Some(header) = headers.get(AUTHORIZATION) else {
            let advice = "send `Authorization: Bearer TOKEN`, with a token from `counterfoil token issue`";
            return self.options.anonymous.clone().ok_or_else(|| refusal(&advice));
        };
        match header.to_str().ok().and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.gateway.authenticate(token.trim()).map_err(|error| refusal(&error))
            }
            _ => Err(refusal(&"the Authorization header must be `Bearer TOKEN`")),
        }
    }
}
