//! Connects a tree's sockets for it. Their data never passes through the keeper.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::AtFlags;
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_domain};
use rustix::net::{AddressFamily, SocketAddrUnix, connect, getsockname, listen};

use super::call::{Call, WORKING_FOLDER};
use super::{Answer, Supervisor, resolver};
use crate::platform::zones::Access;
use crate::platform::{path_to, sys};

const DNS_PORT: u16 = 53;

impl Supervisor {
    pub(super) fn connect(
        self: &Arc<Self>,
        call: &Call<'_>,
        socket: &OwnedFd,
        address: u64,
        length: u64,
    ) -> Result<Answer, Errno> {
        let mut storage = [0; size_of::<libc::sockaddr_storage>()];
        let bytes = storage.get_mut(..length as u32 as usize).ok_or(Errno::INVAL)?;
        call.read(address, bytes)?;
        match &self.egress {
            _ if socket_domain(socket)? == AddressFamily::UNIX => self.connect_by_path(call, socket, bytes),
            None => sys::connect(socket, bytes),
            Some(egress) => match internet_address(bytes).ok_or(Errno::AFNOSUPPORT)? {
                to if egress.allows(to) => connect(socket, &to),
                to if to.port() == DNS_PORT => self.connect_to_resolver(socket, to),
                to => {
                    egress.report(to);
                    Err(Errno::ACCESS)
                }
            },
        }?;
        Ok(Answer::Done)
    }

    /// Only to a socket in the tree's private folders, or one that is granted by its own name.
    fn connect_by_path(&self, call: &Call<'_>, socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
        let path = address.get(size_of::<libc::sa_family_t>()..).and_then(|path| path.split(|byte| *byte == 0).next());
        // An abstract name, which begins with a zero, could be anyone's.
        let path = path.filter(|path| !path.is_empty()).ok_or(Errno::ACCESS)?;
        let held = call.file_named(WORKING_FOLDER, path, AtFlags::empty())?;
        let zone = self.zones.of(&held.path).ok_or(Errno::ACCESS)?;
        if zone.access == Access::Private || zone.access == Access::Write && zone.path == held.path {
            return connect(socket, &SocketAddrUnix::new(path_to(&held.file))?);
        }
        Err(Errno::ACCESS)
    }

    /// Whichever name server the tree asks for, it gets ours, on a port that is open just for this connection.
    fn connect_to_resolver(self: &Arc<Self>, socket: &OwnedFd, wanted: SocketAddr) -> Result<(), Errno> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|_| Errno::CONNREFUSED)?;
        set_socket_timeout(&listener, Timeout::Recv, Some(Duration::from_secs(1)))?;
        let mut ours = SocketAddr::try_from(getsockname(&listener)?)?;
        if wanted.is_ipv6() {
            ours.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        let outcome = connect(socket, &ours);
        let port = SocketAddr::try_from(getsockname(socket)?)?.port();
        self.in_background(move |supervisor| {
            let accepted = listener.accept().ok().filter(|(_, peer)| peer.port() == port);
            drop(listener);
            if let (Some((stream, _)), Some(egress)) = (accepted, &supervisor.egress) {
                let _ = resolver::serve(stream, egress);
            }
        })?;
        outcome
    }

    pub(super) fn listen(&self, socket: &OwnedFd, backlog: u64) -> Result<Answer, Errno> {
        let is_allowed = match SocketAddrUnix::try_from(getsockname(socket)?) {
            // Landlock had its say on the path. With an abstract name a tree could pose as a service of the user's.
            Ok(address) => address.path_bytes().is_some_and(|path| !path.is_empty()),
            Err(_) => self.egress.is_none(),
        };
        if is_allowed { listen(socket, backlog as i32).map(|()| Answer::Done) } else { Err(Errno::ACCESS) }
    }
}

/// Reads a `sockaddr_in` or `sockaddr_in6`.
fn internet_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let port = u16::from_be_bytes(*port);
    match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Some((*rest.first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => {
            let (_flow, rest) = rest.split_first_chunk::<4>()?;
            let (address, rest) = rest.split_first_chunk::<16>()?;
            let scope = rest.first_chunk().map_or(0, |scope| u32::from_ne_bytes(*scope));
            Some(SocketAddrV6::new(Ipv6Addr::from(*address), port, 0, scope).into())
        }
        _ => None,
    }
}
