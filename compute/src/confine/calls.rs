//! The system calls that a guest may make: those that computing needs, and no others.
//!
//! Left out, among much else, are tracing, io_uring, namespaces and mounts, System V and POSIX
//! queues and shared memory, keyrings, watches on files, and further seccomp listeners.

use libc::{EACCES, EINVAL, ENOTSUP, ENOTTY, EPERM};
use linux_raw_sys::{general::*, ioctl::*};

use super::filter::{Rule, Test};

/// The kernel's `AUDIT_ARCH` for this code, if the lists here are for it.
pub(super) const ARCHITECTURE: Option<u32> = cfg_select! {
    all(target_arch = "x86_64", target_pointer_width = "64") => Some(0xc000_003e),
    all(target_arch = "aarch64", target_endian = "little") => Some(0xc000_00b7),
    _ => None,
};

#[rustfmt::skip]
const HARMLESS: &[u32] = &[
    // Open descriptors.
    __NR_read, __NR_write, __NR_readv, __NR_writev, __NR_pread64, __NR_pwrite64, __NR_preadv,
    __NR_pwritev, __NR_preadv2, __NR_pwritev2, __NR_lseek, __NR_close, __NR_close_range, __NR_dup,
    __NR_dup3, __NR_flock, __NR_fsync, __NR_fdatasync, __NR_sync_file_range,
    __NR_ftruncate, __NR_fallocate, __NR_fadvise64, __NR_readahead, __NR_sendfile, __NR_splice,
    __NR_tee, __NR_copy_file_range, __NR_getdents64, __NR_fstat, __NR_fstatfs, __NR_fchdir,
    __NR_pipe2, __NR_eventfd2, __NR_memfd_create,
    // Paths. Landlock bounds all but the questions about them.
    __NR_openat, __NR_openat2, __NR_mkdirat, __NR_mknodat, __NR_unlinkat, __NR_symlinkat,
    __NR_linkat, __NR_renameat, __NR_renameat2, __NR_truncate, __NR_execve, __NR_execveat,
    __NR_chdir, __NR_getcwd, __NR_umask, __NR_faccessat, __NR_faccessat2, __NR_newfstatat,
    __NR_statx, __NR_statfs, __NR_readlinkat,
    // The sockets that it has.
    __NR_sendto, __NR_sendmsg, __NR_sendmmsg, __NR_recvfrom, __NR_recvmsg, __NR_recvmmsg,
    __NR_shutdown, __NR_getsockname, __NR_getpeername, __NR_getsockopt, __NR_setsockopt,
    // Memory.
    __NR_brk, __NR_mmap, __NR_munmap, __NR_mremap, __NR_mprotect, __NR_madvise, __NR_msync,
    __NR_mincore, __NR_mlock, __NR_mlock2, __NR_munlock, __NR_mlockall, __NR_munlockall,
    __NR_membarrier, __NR_mbind, __NR_get_mempolicy, __NR_set_mempolicy,
    // Waiting, and time.
    __NR_futex, __NR_futex_waitv, __NR_ppoll, __NR_pselect6, __NR_epoll_create1, __NR_epoll_ctl,
    __NR_epoll_pwait, __NR_epoll_pwait2, __NR_nanosleep, __NR_clock_nanosleep, __NR_clock_gettime,
    __NR_clock_getres, __NR_gettimeofday, __NR_times, __NR_getitimer, __NR_setitimer,
    __NR_timer_create, __NR_timer_settime, __NR_timer_gettime, __NR_timer_getoverrun,
    __NR_timer_delete, __NR_timerfd_create, __NR_timerfd_settime, __NR_timerfd_gettime,
    __NR_restart_syscall, __NR_sched_yield,
    // Signals, which Landlock keeps in.
    __NR_kill, __NR_tkill, __NR_tgkill, __NR_pidfd_open, __NR_pidfd_send_signal,
    __NR_rt_sigqueueinfo, __NR_rt_tgsigqueueinfo, __NR_rt_sigaction, __NR_rt_sigprocmask,
    __NR_rt_sigreturn, __NR_rt_sigpending, __NR_rt_sigsuspend, __NR_rt_sigtimedwait,
    __NR_sigaltstack, __NR_signalfd4,
    // Its own processes. With no capabilities, it can take no other identity.
    __NR_exit, __NR_exit_group, __NR_wait4, __NR_waitid, __NR_set_tid_address, __NR_set_robust_list,
    __NR_rseq, __NR_prctl, __NR_setpgid, __NR_setrlimit, __NR_setuid, __NR_setgid, __NR_setreuid,
    __NR_setregid, __NR_setresuid, __NR_setresgid,
    // Questions.
    __NR_getpid, __NR_getppid, __NR_gettid, __NR_getpgid, __NR_getsid, __NR_getuid, __NR_geteuid,
    __NR_getgid, __NR_getegid, __NR_getresuid, __NR_getresgid, __NR_getgroups, __NR_capget,
    __NR_getrlimit, __NR_getrusage, __NR_getpriority, __NR_getcpu, __NR_getrandom, __NR_uname,
    __NR_sysinfo, __NR_sched_getaffinity, __NR_sched_getparam, __NR_sched_getscheduler,
    __NR_sched_getattr, __NR_sched_get_priority_min, __NR_sched_get_priority_max,
];

/// Older forms of those.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const HARMLESS_OLD: &[u32] = &[
    __NR_open, __NR_creat, __NR_stat, __NR_lstat, __NR_access, __NR_readlink, __NR_getdents,
    __NR_mkdir, __NR_rmdir, __NR_mknod, __NR_link, __NR_symlink, __NR_unlink, __NR_rename,
    __NR_pipe, __NR_dup2, __NR_poll, __NR_select, __NR_epoll_create, __NR_epoll_wait, __NR_eventfd,
    __NR_signalfd, __NR_pause, __NR_alarm, __NR_time, __NR_getpgrp,
    __NR_arch_prctl,
];

/// Landlock does not cover extended attributes.
#[rustfmt::skip]
const ATTRIBUTES: &[u32] = &[
    __NR_getxattr, __NR_lgetxattr, __NR_fgetxattr, __NR_listxattr, __NR_llistxattr, __NR_flistxattr,
    __NR_setxattr, __NR_lsetxattr, __NR_fsetxattr, __NR_removexattr, __NR_lremovexattr,
    __NR_fremovexattr,
];

const NAMESPACES: u32 = CLONE_NEWCGROUP
    | CLONE_NEWIPC
    | CLONE_NEWNET
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWUSER
    | CLONE_NEWUTS;
/// With `CLONE_PARENT`, the host would get a child that it never waits for.
const PLAIN_CLONE: &[Test] = &[Test { argument: 0, mask: NAMESPACES | CLONE_PARENT, values: &[0] }];
/// Other requests change a file through a descriptor that is open only for reading.
const PLAIN_IOCTL: &[Test] =
    &[one_of(1, &[FIOCLEX, FIONBIO, FIONCLEX, FIONREAD, TCGETS, TIOCGPGRP, TIOCGWINSZ])];
/// A lease on a file would stall whoever opens it next, and that may be the host.
#[rustfmt::skip]
const PLAIN_FCNTL: &[Test] = &[one_of(1, &[
    F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK, F_SETLK, F_SETLKW,
    F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_GETPIPE_SZ, F_SETPIPE_SZ, F_GET_SEALS, F_ADD_SEALS,
])];
/// A datagram socket could send to any address, paired or not.
const CLOSED_PAIR: &[Test] = &[
    one_of(0, &[libc::AF_UNIX as u32]),
    Test {
        argument: 1,
        mask: 0xf,
        values: &[libc::SOCK_STREAM as u32, libc::SOCK_SEQPACKET as u32],
    },
];
/// Process 0 is the caller.
const ITSELF: &[Test] = &[one_of(0, &[0])];
const OWN_PRIORITY: &[Test] = &[one_of(0, &[PRIO_PROCESS]), one_of(1, &[0])];

pub(super) fn rules() -> Vec<(u32, Rule)> {
    let groups: &[(&[u32], Rule)] = &[
        (HARMLESS, Rule::Allow),
        (&[__NR_clone], Rule::ReferIf(PLAIN_CLONE, EPERM)),
        (&[__NR_fcntl], Rule::AllowIf(PLAIN_FCNTL, EINVAL)),
        (&[__NR_ioctl], Rule::AllowIf(PLAIN_IOCTL, ENOTTY)),
        (&[__NR_socketpair], Rule::AllowIf(CLOSED_PAIR, EACCES)),
        (&[__NR_prlimit64, __NR_sched_setaffinity], Rule::AllowIf(ITSELF, EPERM)),
        (&[__NR_setpriority], Rule::AllowIf(OWN_PRIORITY, EPERM)),
        // No filter can tell this machine's addresses from others, so a guest has no network.
        (&[__NR_socket], Rule::Fail(EACCES)),
        (&[__NR_setsid, __NR_ptrace], Rule::Fail(EPERM)),
        (ATTRIBUTES, Rule::Fail(ENOTSUP)),
        // Programs such as tar insist on these when they take themselves for root.
        (&[__NR_fchown, __NR_fchownat], Rule::Ignore),
        (&[__NR_fchmod, __NR_fchmodat, __NR_fchmodat2, __NR_utimensat], Rule::Refer),
        #[cfg(target_arch = "x86_64")]
        (HARMLESS_OLD, Rule::Allow),
        #[cfg(target_arch = "x86_64")]
        (&[__NR_chown, __NR_lchown], Rule::Ignore),
        #[cfg(target_arch = "x86_64")]
        (&[__NR_chmod, __NR_fork, __NR_vfork], Rule::Refer),
    ];
    groups.iter().flat_map(|(calls, rule)| calls.iter().map(|call| (*call, *rule))).collect()
}

const fn one_of(argument: usize, values: &'static [u32]) -> Test {
    Test { argument, mask: u32::MAX, values }
}
