//! Holds a tree to its host rules, by remembering which name each address was given for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicU16, Ordering};

use parking_lot::Mutex;

use crate::HostRule;

const REMEMBERED: usize = 4096;

pub struct Egress {
    rules: Vec<HostRule>,
    /// The newest is first.
    answers: Mutex<VecDeque<(IpAddr, String)>>,
    stand_ins: AtomicU16,
    refusals: File,
}

impl Egress {
    pub fn new(rules: Vec<HostRule>, refusals: File) -> Self {
        Self { rules, answers: Mutex::default(), stand_ins: AtomicU16::new(1), refusals }
    }

    /// A name that no rule covers is not looked up, since the question alone could carry a secret out.
    /// It gets an address that leads nowhere, so that we learn the port and can report both.
    pub fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let mut addresses = Vec::new();
        if self.rules.iter().any(|rule| rule.covers(name)) {
            addresses.extend((name, 0).to_socket_addrs()?.map(|found| found.ip().to_canonical()));
            addresses.retain(|address| self.rules.iter().any(|rule| rule.reaches(Some(name), *address)));
        }
        if addresses.is_empty() {
            let [high, low] = self.stand_ins.fetch_add(1, Ordering::Relaxed).to_be_bytes();
            addresses.push(Ipv4Addr::new(240, 0, high, low).into());
        }
        let mut answers = self.answers.lock();
        answers.retain(|(address, known)| known != name || !addresses.contains(address));
        addresses.iter().for_each(|address| answers.push_front((*address, name.into())));
        answers.truncate(REMEMBERED);
        Ok(addresses)
    }

    pub fn allows(&self, to: SocketAddr) -> bool {
        let address = to.ip().to_canonical();
        // Programs know this name without asking.
        let is_localhost = address == Ipv4Addr::LOCALHOST || address.is_ipv6() && address.is_loopback();
        let answers = self.answers.lock();
        let names = answers.iter().filter(|(given, _)| *given == address).map(|(_, name)| Some(name.as_str()));
        names
            .chain([is_localhost.then_some("localhost")])
            .any(|name| self.rules.iter().any(|rule| rule.allows(name, to)))
    }

    pub fn report(&self, to: SocketAddr) {
        let address = to.ip().to_canonical();
        let line = match self.answers.lock().iter().find(|(given, _)| *given == address) {
            Some((_, name)) => format!("{name}:{}\n", to.port()),
            None => format!("{}\n", SocketAddr::new(address, to.port())),
        };
        // The pipe takes the whole line or, when full, none of it.
        let _ = (&self.refusals).write(line.as_bytes());
    }
}
