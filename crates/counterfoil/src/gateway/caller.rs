//! Who is calling.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::keys::VerifierKey;
use counterfoil_core::token::{Token, TokenError};
use jiff::Timestamp;
use parking_lot::Mutex;

const MAX_AGENT_NAME: usize = 128;
const MAX_CACHED_TOKENS: usize = 4096;

#[derive(Clone)]
pub struct Caller {
    pub agent: Arc<str>,
    pub token: Option<Arc<Token>>,
}

impl Caller {
    /// A caller that is bound by the rules alone, as it can reach the gateway's files anyway.
    pub fn local(agent: &str) -> Self {
        Self { agent: agent.into(), token: None }
    }
}

pub fn check_agent_name(name: &str) -> Result<String, String> {
    let is_valid = (1..=MAX_AGENT_NAME).contains(&name.len()) && !name.contains(char::is_control);
    is_valid.then(|| name.into()).ok_or(format!("a name is 1 to {MAX_AGENT_NAME} bytes, with no control characters"))
}

/// Tokens whose signatures have been checked.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<Box<str>, Arc<Token>>>);

impl Tokens {
    pub fn authenticate(&self, text: &str, key: &VerifierKey, max_bytes: usize) -> Result<Caller, TokenError> {
        let cached = self.0.lock().get(text).filter(|_| text.len() <= max_bytes).cloned();
        let token = match cached {
            Some(token) => token,
            None => {
                let token = Arc::new(Token::verify(text, key, max_bytes)?);
                let mut cache = self.0.lock();
                if cache.len() == MAX_CACHED_TOKENS {
                    cache.clear();
                }
                cache.insert(text.into(), token.clone());
                token
            }
        };
        token.check_time(Timestamp::now())?;
        Ok(Caller { agent: token.agent.as_str().into(), token: Some(token) })
    }
}
