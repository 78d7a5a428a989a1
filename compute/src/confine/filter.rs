//! A seccomp filter, as the classic BPF program that the kernel runs for each system call.

use std::{
    io,
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF, c_int, seccomp_data,
    sock_filter,
};

use super::{calls::ARCHITECTURE, checked};

/// What becomes of one system call.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    Allow,
    /// It fails with this error unless its arguments pass every test.
    AllowIf(&'static [Test], c_int),
    Fail(c_int),
    /// It succeeds, and does nothing.
    Ignore,
    /// Whoever has the filter's listener answers it.
    Refer,
    /// The same, unless its arguments fail a test.
    ReferIf(&'static [Test], c_int),
}

/// The low 32 bits of an argument, under a mask, must be one of some values.
pub(super) struct Test {
    pub argument: usize,
    pub mask: u32,
    pub values: &'static [u32],
}

pub(super) struct Filter(Vec<sock_filter>);

impl Filter {
    /// A call with no rule fails as it would on a kernel that lacks it, so libraries fall back.
    pub fn new(rules: &[(u32, Rule)]) -> io::Result<Self> {
        // Another instruction set numbers its calls differently.
        let mut program = vec![
            load(offset_of!(seccomp_data, arch)),
            branch(ARCHITECTURE.ok_or(io::ErrorKind::Unsupported)?, 1, 0),
            answer(SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
        ];
        for (call, rule) in rules {
            let steps = rule.steps();
            program.push(branch(*call, 0, steps.len()));
            program.extend(steps);
        }
        program.push(fail(libc::ENOSYS));
        Ok(Self(program))
    }

    /// Binds the calling thread and all that it starts, and returns the listener.
    pub fn install(&self) -> io::Result<OwnedFd> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // A signal must not make a call fail that the warden is already making.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only copies the program, and returns a descriptor that nothing owns.
        unsafe {
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            let listener = checked(libc::syscall(libc::SYS_seccomp, mode, flags, &program))?;
            Ok(OwnedFd::from_raw_fd(listener as c_int))
        }
    }
}

/// Whether this kernel has filters that can refer a call.
pub(super) fn is_available() -> bool {
    let (query, action) = (libc::SECCOMP_GET_ACTION_AVAIL, SECCOMP_RET_USER_NOTIF);
    // SAFETY: the kernel reads the one word that it is pointed at.
    unsafe { libc::syscall(libc::SYS_seccomp, query, 0, &action) == 0 }
}

impl Rule {
    /// Every way through them ends in an answer.
    fn steps(self) -> Vec<sock_filter> {
        match self {
            Self::Allow => vec![answer(SECCOMP_RET_ALLOW)],
            Self::AllowIf(tests, error) => Self::Allow.steps_after(tests, error),
            Self::ReferIf(tests, error) => Self::Refer.steps_after(tests, error),
            Self::Fail(error) => vec![fail(error)],
            Self::Ignore => vec![fail(0)],
            Self::Refer => vec![answer(SECCOMP_RET_USER_NOTIF)],
        }
    }

    fn steps_after(self, tests: &[Test], error: c_int) -> Vec<sock_filter> {
        tests.iter().flat_map(|test| test.steps(error)).chain(self.steps()).collect()
    }
}

impl Test {
    fn steps(&self, error: c_int) -> Vec<sock_filter> {
        // Both architectures are little-endian.
        let low_half = offset_of!(seccomp_data, args) + self.argument * size_of::<u64>();
        let mut steps = vec![load(low_half), step(BPF_ALU | BPF_AND | BPF_K, self.mask)];
        let distances = (1..=self.values.len()).rev();
        steps.extend(self.values.iter().zip(distances).map(|(it, past)| branch(*it, past, 0)));
        steps.push(fail(error));
        steps
    }
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

/// Skips some steps if the loaded word is `value`, and some other number if it is not.
fn branch(value: u32, if_equal: usize, if_not: usize) -> sock_filter {
    let [jt, jf] = [if_equal, if_not].map(|it| u8::try_from(it).expect("a rule has few steps"));
    sock_filter { jt, jf, ..step(BPF_JMP | BPF_JEQ | BPF_K, value) }
}

fn answer(action: u32) -> sock_filter {
    step(BPF_RET | BPF_K, action)
}

fn fail(error: c_int) -> sock_filter {
    answer(SECCOMP_RET_ERRNO | error as u32)
}
