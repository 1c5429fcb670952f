//! Turns a list of rules into a seccomp program. `seccompiler` cannot refer a call to a supervisor.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{c_int, c_long, seccomp_data, sock_filter};

/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// Later calls, and those of x32, are not known to the rules and so appear not to exist.
const LAST_KNOWN_CALL: u32 = 462;

#[derive(Clone, Copy)]
pub enum Verdict {
    Allow,
    Fail(c_int),
    Refer,
}

/// A test of an argument's low 32 bits, which are all that the kernel reads of those we test.
#[derive(Clone, Copy)]
pub struct Test {
    argument: usize,
    mask: u32,
    value: u32,
    is_equal: bool,
}

pub fn is(argument: usize, value: c_int) -> Test {
    masked(argument, !0, value)
}

pub fn masked(argument: usize, mask: c_int, value: c_int) -> Test {
    Test { argument, mask: mask.cast_unsigned(), value: value.cast_unsigned(), is_equal: true }
}

pub fn has_any(argument: usize, bits: c_int) -> Test {
    Test { is_equal: false, ..masked(argument, bits, 0) }
}

pub struct Rule {
    pub call: c_long,
    pub tests: Vec<Test>,
    pub verdict: Verdict,
}

/// The first rule whose tests all pass decides. A call that meets none is allowed.
pub fn compile(rules: &[Rule]) -> Vec<sock_filter> {
    let load_call = load(offset_of!(seccomp_data, nr));
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        give(Verdict::Fail(libc::ENOSYS)),
        load_call,
        jump(BPF_JGT, LAST_KNOWN_CALL, 0, 1),
        give(Verdict::Fail(libc::ENOSYS)),
    ];
    for rule in rules {
        let mut body = vec![give(rule.verdict)];
        for test in &rule.tests {
            let past = body.len() as u8;
            let (if_equal, if_not) = if test.is_equal { (0, past) } else { (past, 0) };
            let argument = load(offset_of!(seccomp_data, args) + 8 * test.argument);
            body.splice(
                ..0,
                [argument, step(BPF_ALU | BPF_AND, test.mask), jump(BPF_JEQ, test.value, if_equal, if_not)],
            );
        }
        // A failed test lands here, having overwritten the call's number.
        body.extend((!rule.tests.is_empty()).then_some(load_call));
        program.push(jump(BPF_JEQ, rule.call as u32, 0, body.len() as u8));
        program.append(&mut body);
    }
    program.push(give(Verdict::Allow));
    program
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn jump(comparison: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { jt: skip_if_true, jf: skip_if_false, ..step(BPF_JMP | comparison, value) }
}

fn give(verdict: Verdict) -> sock_filter {
    let action = match verdict {
        Verdict::Allow => libc::SECCOMP_RET_ALLOW,
        Verdict::Fail(error) => libc::SECCOMP_RET_ERRNO | error.cast_unsigned(),
        Verdict::Refer => libc::SECCOMP_RET_USER_NOTIF,
    };
    step(BPF_RET, action)
}
