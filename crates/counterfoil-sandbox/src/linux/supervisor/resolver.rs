//! The only name server that a tree can reach: DNS over TCP (RFC 1035), for addresses alone.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use super::egress::Egress;
use crate::HostRule;

const IDLE: Duration = Duration::from_secs(10);
const HEADER: usize = 12;
const A: u16 = 1;
const AAAA: u16 = 28;
/// The flags of an answer from a recursive server, and the codes that go with them.
const FOUND: u16 = 0x8180;
const NO_SUCH_NAME: u16 = FOUND | 3;
/// A pointer to the question's name.
const SAME_NAME: u16 = 0xc000 | HEADER as u16;
const INTERNET: u16 = 1;
const SECONDS_TO_LIVE: u16 = 30;

/// What a tree reads in place of the host's settings, so that every name comes to us, and over TCP.
pub fn settings(path: &[u8]) -> Option<&'static str> {
    match path {
        b"/etc/resolv.conf" => Some("nameserver 127.0.0.53\noptions use-vc\n"),
        b"/etc/hosts" => Some("127.0.0.1 localhost\n::1 localhost\n"),
        b"/etc/nsswitch.conf" => Some("passwd: files\ngroup: files\nhosts: files dns\n"),
        _ => None,
    }
}

pub fn serve(mut stream: TcpStream, egress: &Egress) -> io::Result<()> {
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    stream.set_nodelay(true)?;
    // A client asks for both kinds of address in turn, and one lookup finds both.
    let mut last = (String::new(), None);
    loop {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut query)?;
        let question = Question::parse(&query).ok_or(io::ErrorKind::InvalidData)?;
        if question.name != last.0 {
            let addresses = HostRule::is_name(&question.name).then(|| egress.resolve(&question.name).ok()).flatten();
            last = (question.name.clone(), addresses);
        }
        let answer = question.answer(last.1.as_deref());
        stream.write_all(&[&(answer.len() as u16).to_be_bytes(), answer.as_slice()].concat())?;
    }
}

struct Question<'a> {
    id: u16,
    name: String,
    kind: u16,
    /// As it was sent, to be repeated in the answer.
    bytes: &'a [u8],
}

impl<'a> Question<'a> {
    fn parse(query: &'a [u8]) -> Option<Self> {
        let body = query.get(HEADER..)?;
        let (mut labels, mut rest) = (Vec::new(), body);
        while let length @ 1.. = *rest.split_off_first()? {
            labels.push(str::from_utf8(rest.split_off(..usize::from(length))?).ok()?.to_ascii_lowercase());
        }
        let kind = u16::from_be_bytes(*rest.split_off(..4)?.first_chunk()?);
        let bytes = body.get(..body.len() - rest.len())?;
        Some(Self { id: u16::from_be_bytes(*query.first_chunk()?), name: labels.join("."), kind, bytes })
    }

    fn answer(&self, addresses: Option<&[IpAddr]>) -> Vec<u8> {
        let records = addresses.into_iter().flatten().filter_map(|address| match (address, self.kind) {
            (IpAddr::V4(address), A) => Some(address.octets().to_vec()),
            (IpAddr::V6(address), AAAA) => Some(address.octets().to_vec()),
            _ => None,
        });
        let records: Vec<_> = records.take(64).collect();
        let flags = if addresses.is_some() { FOUND } else { NO_SUCH_NAME };
        let mut answer = [self.id, flags, 1, records.len() as u16, 0, 0].map(u16::to_be_bytes).concat();
        answer.extend(self.bytes);
        for data in records {
            let fields = [SAME_NAME, self.kind, INTERNET, 0, SECONDS_TO_LIVE, data.len() as u16];
            answer.extend(fields.into_iter().flat_map(u16::to_be_bytes).chain(data));
        }
        answer
    }
}
