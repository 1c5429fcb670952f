//! A server that is reached by URL.

use std::path::Path;

use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use toml::Spanned;
use url::Url;

use super::problem::Problem;
use crate::oauth;
use crate::secrets::{Masks, Setting};

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub url: Setting,
    pub headers: Vec<(HeaderName, Setting)>,
    pub oauth: oauth::Settings,
}

/// A remote server's settings, with their secrets in.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub url: Url,
    pub headers: HeaderMap,
}

impl Remote {
    pub(super) fn new(
        url: Spanned<Setting>,
        headers: IndexMap<String, Spanned<Setting>>,
        oauth: oauth::Settings,
    ) -> Result<Self, Problem> {
        url.get_ref().plain().map(parse_url).transpose().map_err(|cause| Problem::at(url.span(), cause))?;
        Ok(Self { url: url.into_inner(), headers: headers.into_iter().map(header).collect::<Result<_, _>>()?, oauth })
    }

    pub fn settings(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.headers.iter().map(|(name, setting)| (name.as_str(), setting)).chain([("", &self.url)])
    }

    pub async fn address(&self, folder: &Path, masks: &Masks) -> Result<Address, String> {
        let mut headers = HeaderMap::new();
        for (name, setting) in &self.headers {
            let value = setting.fetch(name.as_str(), folder, masks).await?.trim().parse::<HeaderValue>();
            let mut value =
                value.map_err(|_| format!("its header `{name}` holds a character that HTTP does not allow"))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        Ok(Address { url: parse_url(&self.url.fetch("", folder, masks).await?)?, headers })
    }

    /// What the lock knows it by. The rest of a URL may hold a key.
    pub fn origin(&self) -> String {
        let url = self.url.plain().and_then(|url| parse_url(url).ok());
        url.map_or("(secret)".into(), |url| url.origin().ascii_serialization())
    }
}

impl Address {
    /// If so, there is no signing in.
    pub fn has_credentials(&self) -> bool {
        self.headers.contains_key(http::header::AUTHORIZATION) || !self.url.username().is_empty()
    }
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err("a URL must start with http:// or https://".into()),
        Err(error) => Err(format!("the URL is not valid: {error}")),
    }
}

fn header((name, value): (String, Spanned<Setting>)) -> Result<(HeaderName, Setting), Problem> {
    let is_valid = value.get_ref().plain().is_none_or(|text| text.trim().parse::<HeaderValue>().is_ok());
    match name.parse() {
        Ok(name) if is_valid => Ok((name, value.into_inner())),
        _ => Err(Problem::at(value.span(), format!("the header `{name}` holds a character that HTTP does not allow"))),
    }
}
