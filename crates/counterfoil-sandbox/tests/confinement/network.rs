//! The network and Unix sockets. Every server here is the test's own, on loopback or in its own namespace.

use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::{process, thread};

use counterfoil_sandbox::Network;

use crate::world::{World, run_part};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    the_network_is_off_by_default,
    an_open_network_carries_tcp_and_udp,
    only_its_own_unix_sockets_are_in_reach,
    a_rule_allows_one_host_and_port,
    names_are_held_to_their_rules,
];
pub const PARTS: &[Case] = cases![names_in_a_private_network];

/// Returns the port of a server that says hello.
fn serve(address: &str) -> u16 {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().flatten().for_each(|mut stream| _ = stream.write_all(b"hello")));
    port
}

fn hosts(rules: &[String]) -> Network {
    Network::Hosts(rules.iter().map(|rule| rule.parse().unwrap()).collect())
}

/// With a timeout the socket does not block, and without one it does.
fn with_sockets(script: &str) -> String {
    format!(
        "
        from socket import *
        def call(host, port):
            for timeout in 5, None: assert create_connection((host, port), timeout).recv(5) == b'hello'
        {script}"
    )
}

fn the_network_is_off_by_default(world: World) {
    let port = serve("127.0.0.1");
    assert!(world.sandbox.check().unwrap().to_string().starts_with("files network=off sockets processes"));
    let outcome = world.python(&with_sockets(&format!(
        "
        refused(call, '127.0.0.1', {port}); refused(socket().sendto, b'a', MSG_FASTOPEN, ('127.0.0.1', {port}))
        refused(socket, AF_INET, SOCK_DGRAM); refused(socket, AF_INET6, SOCK_DGRAM)
        refused(create_server, ('127.0.0.1', 0))
        "
    )));
    assert_eq!(outcome.blocked, [format!("127.0.0.1:{port}")]);
}

fn an_open_network_carries_tcp_and_udp(mut world: World) {
    world.sandbox.network = Network::Open;
    let (port, udp) = (serve("127.0.0.1"), UdpSocket::bind("127.0.0.1:0").unwrap());
    let udp_port = udp.local_addr().unwrap().port();
    world.python(&with_sockets(&format!(
        "
        call('localhost', {port}); read('/etc/resolv.conf')
        udp = socket(AF_INET, SOCK_DGRAM); udp.connect(('127.0.0.1', {udp_port})); udp.send(b'abc')
        own = create_server(('127.0.0.1', 0)); create_connection(own.getsockname()); own.accept()
        "
    )));
    assert_eq!(udp.recv(&mut [0; 8]).unwrap(), 3);
}

fn only_its_own_unix_sockets_are_in_reach(mut world: World) {
    let name = format!("counterfoil-test-{}", process::id());
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let _by_path = ["private/s", "work/s", "notes/granted"].map(|path| UnixListener::bind(world.path(path)).unwrap());
    world.sandbox.write = world.paths(&["work", "notes/granted"]);
    for network in [Network::Off, Network::Open] {
        world.sandbox.network = network;
        world.python(&with_sockets(&format!(
            "
        a, b = socketpair(); a.send(b'a'); assert b.recv(1) == b'a'
        temp = os.environ['TMPDIR']
        own = create_server(temp + '/own', family=AF_UNIX); socket(AF_UNIX).connect(temp + '/own'); own.accept()
        socket(AF_UNIX).connect('notes/granted')
        os.symlink(os.path.abspath('work/s'), temp + '/link')
        for address in 'private/s', 'work/s', temp + '/link', '\\0{name}': refused(socket(AF_UNIX).connect, address)
        refused(os.rename, 'work/s', temp + '/s'); refused(os.link, 'work/s', temp + '/s')
        refused(socket, AF_UNIX, SOCK_DGRAM); refused(socketpair, AF_UNIX, SOCK_DGRAM)
        "
        )));
    }
}

fn a_rule_allows_one_host_and_port(mut world: World) {
    let [by_address, by_name, other] = ["127.0.0.1"; 3].map(serve);
    let any_port = serve("127.0.0.2");
    let rules = [format!("127.0.0.1:{by_address}"), format!("localhost:{by_name}"), "127.0.0.2:*".into(), "*:*".into()];
    world.sandbox.network = hosts(&rules);
    assert!(world.sandbox.check().unwrap().to_string().contains("network=hosts"));
    let outcome = world.python(&with_sockets(&format!(
        "
        call('127.0.0.1', {by_address}); call('localhost', {by_name}); call('127.0.0.2', {any_port})
        refused(call, '127.0.0.1', {other}); refused(call, '::ffff:127.0.0.1', {other})
        refused(socket, AF_INET, SOCK_DGRAM)
        "
    )));
    assert_eq!(outcome.blocked, vec![format!("127.0.0.1:{other}"); 2]);
}

/// The namespace has no way out, and these addresses are aliases of its loopback device.
fn names_are_held_to_their_rules(world: World) {
    world.write(
        "hosts",
        "203.0.113.1 api.example.test other.test\n127.0.0.1 loop.example.test\n\
        10.0.0.1 lan.example.test db.test\n169.254.7.7 link.example.test\n::1 six.test\n",
    );
    world.write(
        "aliases.py",
        "import fcntl, socket, struct
SIOCSIFFLAGS, SIOCSIFADDR, device = 0x8914, 0x8916, socket.socket()
fcntl.ioctl(device, SIOCSIFFLAGS, struct.pack('16sH22x', b'lo', 1))
for alias in enumerate(['203.0.113.1', '10.0.0.1', '169.254.7.7']):
    request = struct.pack('16sH2x4s16x', b'lo:%d' % alias[0], socket.AF_INET, socket.inet_aton(alias[1]))
    fcntl.ioctl(device, SIOCSIFADDR, request)",
    );
    let before = format!("cd {}; python3 aliases.py; mount --bind hosts /etc/hosts; exec", world.path("").display());
    run_part("names_in_a_private_network", &["unshare", "--map-root-user", "--net", "--mount"], &before);
}

fn names_in_a_private_network(mut world: World) {
    let [public, lan, link, local] = ["203.0.113.1", "10.0.0.1", "169.254.7.7", "127.0.0.1"].map(serve);
    let outcome = world.python(&with_sockets(&format!("refused(call, 'unlisted.test', {public})")));
    assert_eq!(outcome.blocked, [format!("unlisted.test:{public}")]);

    world.sandbox.network = hosts(&["*.example.test:*".into(), format!("db.test:{lan}")]);
    let outcome = world.python(&with_sockets(&format!(
        "
        refused(call, '203.0.113.1', {public})
        call('api.example.test', {public}); call('DB.test.', {lan})
        refused(call, 'other.test', {public}); refused(call, 'db.test', 1)
        refused(call, 'lan.example.test', {lan}); refused(call, 'link.example.test', {link})
        refused(call, 'loop.example.test', {local})
        refused(call, 'absent.example.test', 1, errors=[EAI_NONAME])
        "
    )));
    let expected = format!(
        "203.0.113.1:{public} other.test:{public} db.test:1 \
        lan.example.test:{lan} link.example.test:{link} loop.example.test:{local}"
    );
    assert_eq!(outcome.blocked.join(" "), expected);

    let [allowed, other] = ["::1"; 2].map(serve);
    world.sandbox.network = hosts(&[format!("[::1]:{allowed}"), format!("six.test:{allowed}")]);
    let script = format!("call('::1', {allowed}); refused(call, '::1', {other}); call('six.test', {allowed})");
    assert_eq!(world.python(&with_sockets(&script)).blocked, [format!("[::1]:{other}")]);
}
