//! Other processes, the kernel, limits, and hosts that fall short.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::world::{World, run_part};
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    other_processes_are_out_of_reach,
    its_own_processes_are_in_reach,
    it_has_no_privileges,
    it_inherits_only_what_it_is_given,
    it_ends_when_told_at_any_moment,
    it_ends_with_a_killed_keeper,
    limits_are_enforced_or_refused,
    a_host_without_landlock_is_refused,
    namespaces_that_cannot_mount_are_done_without,
];
pub const PARTS: &[Case] = cases![with_a_stray_descriptor, without_landlock, without_mounts];

fn has_namespaces(world: &World) -> bool {
    !world.sandbox.check().unwrap().gaps().iter().any(|gap| gap.contains("namespaces"))
}

fn other_processes_are_out_of_reach(world: World) {
    let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    world.python(&format!(
        "
        import resource, signal
        errors = errno.EACCES, errno.EPERM, errno.ESRCH, errno.ENOENT
        other, keeper = {}, os.getppid()
        refused(os.kill, other, signal.SIGTERM, errors=errors)
        for name in 'environ', 'cmdline', 'mem', 'fd/0': refused(read, f'/proc/{{other}}/{{name}}', errors=errors)
        refused(read, f'/proc/{{keeper}}/environ')
        for target in other, keeper:
            refused(resource.prlimit, target, resource.RLIMIT_CORE, (0, 0), errors=errors)
            refused(os.setpriority, os.PRIO_PROCESS, target, 1, errors=errors)
        try: os.kill(keeper, signal.SIGKILL)
        except PermissionError: pass
        os.utime(os.environ['HOME'])
        ",
        other.id()
    ));
    drop(other.stdin.take());
    assert!(other.wait().unwrap().success());
}

fn its_own_processes_are_in_reach(world: World) {
    world.python(
        "
        import asyncio, resource, signal, subprocess, threading
        for kill in os.kill, os.killpg:
            child = subprocess.Popen(['sleep', '20'], start_new_session=True)
            resource.prlimit(child.pid, resource.RLIMIT_CORE, (0, 0)); os.setpriority(os.PRIO_PROCESS, child.pid, 19)
            kill(child.pid, signal.SIGTERM)
            assert child.wait() == -signal.SIGTERM
            refused(kill, child.pid, 0, errors=[errno.ESRCH])
        signal.pthread_kill(threading.get_ident(), 0)
        asyncio.run(asyncio.to_thread(os.utime, os.environ['HOME']))
        ",
    );
    if has_namespaces(&world) {
        world.python("import multiprocessing; multiprocessing.Lock(); assert os.listdir('/dev/shm') == []");
    }
}

fn it_has_no_privileges(world: World) {
    let calls = [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_bpf, libc::SYS_perf_event_open];
    world.python(&format!(
        "
        import ctypes, fcntl, termios
        status = dict(line.split(':\\t') for line in read('/proc/self/status').splitlines())
        assert int(status['CapPrm'], 16) == int(status['CapEff'], 16) == 0 and status['NoNewPrivs'] == '1'
        assert os.getsid(0) == os.getpid()
        libc = ctypes.CDLL(None, use_errno=True)
        for call in {calls:?}:
            assert libc.syscall(call, 0, 0, 0, 0, 0) == -1 and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS)
        assert libc.unshare({}) == -1
        refused(fcntl.ioctl, 0, termios.TIOCSTI, b'a')
        ",
        libc::CLONE_NEWUSER
    ));
}

fn it_inherits_only_what_it_is_given(_: World) {
    run_part("with_a_stray_descriptor", &[], "exec 7</dev/null; exec");
}

fn with_a_stray_descriptor(mut world: World) {
    world.python("for number in range(3, 64): refused(os.fstat, number, errors=[errno.EBADF])");
    // The loader complains once for each program that it reaches, and the keeper must not be one.
    world.env.push(("LD_PRELOAD", "absent.so".into()));
    let outcome = world.start(&world.launch("env", &[])).succeed();
    assert_eq!(outcome.stderr.matches("absent.so").count(), 1);
    let names: Vec<_> = outcome.stdout.lines().filter_map(|line| line.split('=').next()).collect();
    assert_eq!(names, ["HOME", "LD_PRELOAD", "PATH", "RES_OPTIONS", "TMPDIR"]);
}

fn it_ends_when_told_at_any_moment(world: World) {
    for delay in [0, 1, 2, 4, 8] {
        let running = world.start(&world.launch("cat", &[]));
        thread::sleep(Duration::from_millis(delay));
        running.end();
        assert!(descendants(process::id()).is_empty());
        assert_eq!(fs::read_dir(world.path("state/homes/server.tmp")).into_iter().flatten().count(), 0);
    }
}

/// Parents come before their children.
fn descendants(id: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let children = children.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

fn it_ends_with_a_killed_keeper(world: World) {
    // Without namespaces, only the first process is sure to end.
    let helper = if has_namespaces(&world) { "subprocess.Popen(['sleep', '20'], start_new_session=True)" } else { "" };
    let running = world.start_python(&format!("import subprocess\n{helper}\npause()")).paused();
    let tree = descendants(process::id());
    kill_process(Pid::from_raw(tree[0].cast_signed()).unwrap(), Signal::KILL).unwrap();
    let is_alive = |id| fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|words| !words.is_empty());
    let start = Instant::now();
    while tree.iter().any(is_alive) {
        assert!(start.elapsed() < Duration::from_secs(10));
        thread::sleep(Duration::from_millis(5));
    }
    running.finish();
    world.shell("true");
    assert_eq!(fs::read_dir(world.path("state/homes/server.tmp")).unwrap().count(), 0);
}

fn limits_are_enforced_or_refused(mut world: World) {
    let by_default = world.sandbox.check().unwrap();
    (world.sandbox.memory, world.sandbox.processes) = (Some(64 << 20), Some(8));
    if !by_default.to_string().ends_with("memory pids") {
        assert!(by_default.gaps().iter().any(|gap| gap.contains("is not limited")));
        assert!(world.sandbox.check().unwrap_err().to_string().contains("cannot be limited"));
        return assert!(world.runtime.block_on(async { world.launch("true", &[]).spawn().is_err() }));
    }
    let outcome = world.start_python("b'a' * (128 << 20)").finish();
    assert!(outcome.code == Some(137) && outcome.stderr.contains("raise `memory`"), "{}", outcome.stderr);
    world.python(
        "
        import subprocess
        children = [subprocess.Popen(['sleep', '20']) for _ in range(7)]
        refused(subprocess.Popen, ['true'], errors=[errno.EAGAIN])
        ",
    );
}

fn a_host_without_landlock_is_refused(_: World) {
    run_part("without_landlock", &[], "export COUNTERFOIL_LANDLOCK_ABI=0; exec");
}

fn without_landlock(world: World) {
    let error = world.sandbox.check().unwrap_err().to_string();
    assert!(error.contains("no Landlock") && error.contains("`sandbox = false`"), "{error}");
    let mut launch = world.launch("cat", &["private/a"]);
    assert!(world.runtime.block_on(async { launch.spawn().is_err() }));
    launch.sandbox = None;
    assert_eq!(world.start(&launch).succeed().stdout, "old");
}

/// With part of `/proc` covered, the kernel makes namespaces and then refuses the mount, as AppArmor does.
fn namespaces_that_cannot_mount_are_done_without(world: World) {
    assert_eq!(has_namespaces(&world), env::var("COUNTERFOIL_NAMESPACES").unwrap() != "off");
    let before = "mount --bind /dev/null /proc/loadavg; exec";
    run_part("without_mounts", &["unshare", "--map-root-user", "--mount"], before);
}

fn without_mounts(world: World) {
    assert!(!has_namespaces(&world));
    world.python("refused(read, 'private/a')");
}
