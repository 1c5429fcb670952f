//! Who may speak to the HTTP edge.

use counterfoil_core::token::{Proof, Token};
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};
use url::{Host, Url};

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

    /// A token that is sent must be good, even where none is needed. The caller may yet fail [`Gateway::check`].
    ///
    /// [`Gateway::check`]: crate::gateway::Gateway::check
    pub(super) async fn authenticate(&self, head: &Parts, anonymous: Option<&Caller>) -> Result<Caller, Refusal> {
        let refusal = |cause: &str| Refusal::new(StatusCode::UNAUTHORIZED, cause);
        let Some(header) = head.headers.get(AUTHORIZATION) else {
            let advice = "send `Authorization: Bearer TOKEN`, with a token from `counterfoil token issue`";
            return anonymous.map(|caller| caller.clone().in_run(self.options.run)).ok_or_else(|| refusal(advice));
        };
        let (scheme, token) = header.to_str().ok().and_then(|header| header.split_once(' ')).unwrap_or_default();
        let proof = if scheme.eq_ignore_ascii_case("bearer") {
            None
        } else if scheme.eq_ignore_ascii_case("dpop") {
            let mut proofs = head.headers.get_all("dpop").iter().map(|proof| proof.to_str().unwrap_or_default());
            Some(
                proofs
                    .next()
                    .filter(|_| proofs.next().is_none())
                    .ok_or_else(|| refusal("send exactly one DPoP header"))?,
            )
        } else {
            return Err(refusal("the Authorization header must be `Bearer TOKEN` or `DPoP TOKEN`"));
        };
        let is_sent_here =
            |proof: &Proof, _: &Token| proof.method == head.method.as_str() && self.is_url_of(head, &proof.url);
        Ok(self.gateway.authenticate(token.trim(), proof, is_sent_here).await?.in_run(self.options.run))
    }

    /// A proxy may have ended TLS, and rewritten the Host.
    fn is_url_of(&self, head: &Parts, url: &str) -> bool {
        let (Ok(url), Some(host)) = (Url::parse(url), head.headers.get(HOST).and_then(|host| host.to_str().ok()))
        else {
            return false;
        };
        let is_proxys =
            self.options.hosts.iter().any(|name| url.host_str().is_some_and(|host| name.eq_ignore_ascii_case(host)));
        let is_ours = Url::parse(&format!("{}://{host}", url.scheme())).is_ok_and(|ours| ours.origin() == url.origin());
        url.path() == head.uri.path() && (is_ours || is_proxys)
    }
}
