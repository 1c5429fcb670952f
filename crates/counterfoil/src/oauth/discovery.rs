//! Finding the authorization server of an MCP server (RFC 9728), then its endpoints (RFC 8414, OpenID).

use serde::Deserialize;
use url::Url;

use super::challenge::{Challenge, Scopes};
use super::error::{Error, printable, without_secrets};
use super::web::Web;

pub struct Discovered {
    /// What tokens are asked for (RFC 8707), spelled as the server spells it.
    pub resource: String,
    /// What the server says that basic use needs.
    pub default_scopes: Scopes,
    pub authority: Authority,
}

#[derive(Deserialize)]
struct ProtectedResource {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Scopes>,
}

/// The metadata of an authorization server.
#[derive(Deserialize)]
pub struct Authority {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub scopes_supported: Option<Scopes>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// `challenge` is `None` if the server has not asked for a token.
pub async fn discover(
    web: Web,
    server: &Url,
    challenge: Option<&Challenge>,
    configured_issuer: Option<&str>,
) -> Result<Discovered, Error> {
    web.check(server)?;
    let named = challenge.and_then(|challenge| challenge.resource_metadata.clone());
    let candidates = named.into_iter().chain(resource_metadata_urls(server)).collect();
    let Some((source, metadata)) = web.first_document::<ProtectedResource>(candidates).await? else {
        let authority = match configured_issuer {
            Some(issuer) => required_authority(web, server, issuer).await?,
            None => authority_at_origin(web, server, challenge.is_some()).await?,
        };
        return Ok(Discovered { resource: canonical(server), default_scopes: Scopes::new(), authority });
    };

    // Otherwise a server could have us fetch it a token that is good at another.
    if !covers(&metadata.resource, server) {
        let problem = format!("it describes {}, not {}", metadata.resource, canonical(server));
        return Err(Error::unusable(&source, problem));
    }
    let mut offered = metadata.authorization_servers.iter();
    let issuer = match configured_issuer {
        None => offered.next().ok_or_else(|| Error::unusable(&source, "it names no authorization server"))?,
        Some(configured) => {
            offered.find(|issuer| same_issuer(issuer, configured)).ok_or_else(|| Error::IssuerNotOffered {
                configured: configured.to_owned(),
                offered: printable(&metadata.authorization_servers.join(" or ")),
            })?
        }
    };
    Ok(Discovered {
        authority: required_authority(web, &source, issuer).await?,
        resource: metadata.resource,
        default_scopes: metadata.scopes_supported.unwrap_or_default(),
    })
}

/// In revision 2025-03-26 a server is its own authority, and may leave its endpoints at fixed paths.
async fn authority_at_origin(web: Web, server: &Url, asked_for_token: bool) -> Result<Authority, Error> {
    let issuer = server.origin().ascii_serialization();
    if let Some(authority) = published_authority(web, server, &issuer).await? {
        return Ok(authority);
    }
    if !asked_for_token {
        return Err(Error::unusable(server, "it neither asks for a token nor says where to get one"));
    }
    Ok(Authority {
        issuer,
        authorization_endpoint: Some(at_path(server, "/authorize")),
        token_endpoint: at_path(server, "/token"),
        registration_endpoint: Some(at_path(server, "/register")),
        revocation_endpoint: None,
        scopes_supported: None,
        // That revision requires PKCE of every server.
        code_challenge_methods_supported: Some(vec!["S256".to_owned()]),
        token_endpoint_auth_methods_supported: None,
        client_id_metadata_document_supported: None,
        authorization_response_iss_parameter_supported: None,
    })
}

async fn required_authority(web: Web, named_by: &Url, issuer: &str) -> Result<Authority, Error> {
    published_authority(web, named_by, issuer)
        .await?
        .ok_or_else(|| Error::unusable(named_by, format!("its authorization server {issuer} has no metadata")))
}

async fn published_authority(web: Web, named_by: &Url, issuer: &str) -> Result<Option<Authority>, Error> {
    let url = Url::parse(issuer)
        .map_err(|_| Error::unusable(named_by, format!("its authorization server {issuer} is not a URL")))?;
    match web.first_document::<Authority>(authority_metadata_urls(&url)).await? {
        Some((source, authority)) if !same_issuer(&authority.issuer, issuer) => {
            Err(Error::unusable(&source, format!("its issuer is {}, not {issuer}", authority.issuer)))
        }
        found => Ok(found.map(|(_, authority)| authority)),
    }
}

fn resource_metadata_urls(server: &Url) -> Vec<Url> {
    let path = server.path();
    let suffixes = [path, path.trim_end_matches('/'), ""].into_iter().filter(|suffix| *suffix != "/");
    let mut urls: Vec<_> =
        suffixes.map(|suffix| at_path(server, &format!("/.well-known/oauth-protected-resource{suffix}"))).collect();
    urls.dedup();
    urls
}

fn authority_metadata_urls(issuer: &Url) -> Vec<Url> {
    let tenant = issuer.path().trim_end_matches('/');
    let mut urls = vec![
        at_path(issuer, &format!("/.well-known/oauth-authorization-server{tenant}")),
        at_path(issuer, &format!("/.well-known/openid-configuration{tenant}")),
        at_path(issuer, &format!("{tenant}/.well-known/openid-configuration")),
    ];
    urls.dedup();
    urls
}

fn at_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// Equal as text, except that a bare host may end in a slash: URL libraries add one, and both
/// spellings have the same metadata address.
pub fn same_issuer(a: &str, b: &str) -> bool {
    without_root_slash(a) == without_root_slash(b)
}

fn canonical(server: &Url) -> String {
    without_root_slash(&without_secrets(server)).to_owned()
}

fn without_root_slash(url: &str) -> &str {
    url.strip_suffix('/').filter(|rest| rest.matches('/').count() == 2).unwrap_or(url)
}

/// Whether `server` is `resource` or lies beneath it.
fn covers(resource: &str, server: &Url) -> bool {
    let Ok(resource) = Url::parse(resource) else { return false };
    let rest = server.path().strip_prefix(resource.path().trim_end_matches('/'));
    resource.origin() == server.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    fn paths(urls: &[Url]) -> Vec<&str> {
        urls.iter().map(|url| &url[url::Position::BeforePath..]).collect()
    }

    #[test]
    fn resource_metadata_is_sought_at_the_path_then_the_root() {
        assert_eq!(
            paths(&resource_metadata_urls(&url("https://a.example/v1/mcp?key=k"))),
            ["/.well-known/oauth-protected-resource/v1/mcp", "/.well-known/oauth-protected-resource"]
        );
        assert_eq!(
            paths(&resource_metadata_urls(&url("https://a.example"))),
            ["/.well-known/oauth-protected-resource"]
        );
    }

    #[test]
    fn authority_metadata_is_sought_in_the_specified_order() {
        assert_eq!(
            paths(&authority_metadata_urls(&url("https://a.example/tenant/"))),
            [
                "/.well-known/oauth-authorization-server/tenant",
                "/.well-known/openid-configuration/tenant",
                "/tenant/.well-known/openid-configuration"
            ]
        );
        assert_eq!(
            paths(&authority_metadata_urls(&url("https://a.example"))),
            ["/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"]
        );
    }

    #[test]
    fn a_resource_covers_what_lies_beneath_it() {
        let server = url("https://a.example/team/mcp");
        for resource in ["https://A.example:443", "https://a.example/team", "https://a.example/team/mcp/"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in ["https://b.example", "http://a.example", "https://a.example/te", "team/mcp"] {
            assert!(!covers(resource, &server), "{resource}");
        }
    }

    #[test]
    fn issuers_differ_by_anything_but_a_root_slash() {
        assert!(same_issuer("https://a.example/", "https://a.example"));
        assert!(!same_issuer("https://a.example/tenant/", "https://a.example/tenant"));
        assert!(!same_issuer("https://A.example", "https://a.example"));
    }

    #[test]
    fn the_canonical_resource_has_no_root_slash_or_query() {
        assert_eq!(canonical(&url("HTTPS://A.example")), "https://a.example");
        assert_eq!(canonical(&url("https://a.example/mcp/?key=k#f")), "https://a.example/mcp/");
    }
}
