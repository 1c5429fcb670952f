//! Judges a call as it would be judged, without making it or putting it on record.

use counterfoil_core::receipt::Grounds;

use super::admission::Aim;
use super::judgement::Judged;
use super::stop::Stop;
use super::{Access, Call};

pub struct Rehearsal {
    /// That of the call's own token, if it brings one.
    pub access: Access,
    pub call: Call,
    pub aim: Aim,
    pub judged: Result<Judged, Stop>,
}

impl Access {
    pub(super) async fn rehearse(&self, call: Call) -> Rehearsal {
        let mut call = self.without_wrapper(call);
        call.evidence.idempotency_key = None;
        let access = self.as_presented(&call).await.unwrap_or_else(|| self.clone());
        let aim = Aim::of(&access, &call);
        let judged = match access.check_form(&call, &aim) {
            Ok(()) => access.judge(&call, &aim, &mut Grounds::default()).await,
            Err(stop) => Err(stop),
        };
        Rehearsal { access, call, aim, judged }
    }
}
