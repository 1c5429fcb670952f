//! The steps by which a keeper confines its tree.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::cgroup::Cgroup;
use super::ruleset::Ruleset;
use super::scratch::Scratch;
use super::supervisor::Supervisor;
use super::zones::Zones;
use super::{Plan, bpf, filter, host_rules, namespaces, sys, while_trying};
use crate::keeper;

pub fn keep(plan: &Plan, mut leader: Command) -> io::Result<i32> {
    let Plan { sandbox, host, .. } = plan;
    // Being told to stop must not cut short the cleaning up.
    sys::hold_signals(true);
    let refusals = File::from(sys::inherit_only(plan.refusals)?);
    keeper::image().map(|(file, _)| sys::pass_on(file)).transpose()?;
    let scratch =
        Scratch::beside(&sandbox.home).map_err(while_trying(format_args!("make {}", sandbox.home.display())))?;
    let cgroup = host.cgroup.as_ref().map(|cgroup| cgroup.divide(sandbox)).transpose();
    let cgroup = cgroup.map_err(while_trying("make its cgroup"))?;
    let door = cgroup.as_ref().map(Cgroup::door).transpose()?;

    leader.env("HOME", &sandbox.home).env("TMPDIR", &scratch.path);
    if host_rules(&sandbox.network).is_some() {
        // There is no UDP, so the C library must ask for names over TCP.
        leader.env("RES_OPTIONS", "use-vc");
    }
    let keep = || keeper::keep(|| start(plan, leader, &scratch.path, door, refusals));
    if host.has_namespaces { namespaces::run_inside(keep) } else { keep() }
}

fn start(plan: &Plan, mut leader: Command, scratch: &Path, door: Option<File>, refusals: File) -> io::Result<Child> {
    sys::hold_signals(false);
    // The keeper too, so that it can do nothing for the tree that file permissions would not allow the tree.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;

    let zones = Zones::new(plan, scratch)?;
    let ruleset = Ruleset::new(plan, &zones)?;
    let filter = bpf::compile(&filter::rules(plan, &zones));
    let (ours, theirs) = UnixStream::pair()?;
    let child = sys::spawn_after(&mut leader, move || {
        if let Some(mut door) = door {
            door.write_all(b"0").map_err(while_trying("join its cgroup"))?;
        }
        // A session of its own has no terminal to type into.
        setsid()?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ruleset.enforce()?;
        send_descriptor(&theirs, &sys::install_filter(&filter).map_err(while_trying("filter system calls"))?)
    });
    drop(leader);
    let child = child.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            io::Error::other(format!("{error}; if it or its interpreter is outside the sandbox, add that to `read`"))
        }
        _ => error,
    })?;
    Supervisor::new(receive_descriptor(&ours)?, zones, &plan.sandbox.network, refusals).start()?;
    Ok(child)
}

fn send_descriptor(socket: &UnixStream, descriptor: &OwnedFd) -> io::Result<()> {
    let (mut space, descriptors) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [descriptor.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

fn receive_descriptor(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    descriptor.ok_or_else(|| io::Error::other("it ended before it was confined"))
}
