//! What a runner needs of Linux that safe Rust does not offer.
#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    io::{self, Write},
    ptr,
    sync::OnceLock,
};

use jinni_compute::wire;

/// A test harness has a `main` of its own, so it becomes a runner among its constructors.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn hook() {
        super::serve_if_told(wire::BEFORE_MAIN);
    }
    hook
};

/// Makes sure that the linker keeps the hook in any program that can start a grid.
pub(super) fn keep_hook() {
    std::hint::black_box(&BEFORE_MAIN);
}

const FATAL_SIGNALS: [c_int; 6] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGTERM];

/// The actions that those signals had before; Rust's own reports a stack overflow.
static EARLIER_ACTIONS: OnceLock<[libc::sigaction; FATAL_SIGNALS.len()]> = OnceLock::new();

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Prepares the process to run tasks. It must be called before any thread starts.
pub(super) fn prepare() {
    // SAFETY: there is one thread, so nothing else uses the environment or C's stdout. All zeros
    // is a valid `sigaction`, and `last_words` has the signature of a plain handler.
    unsafe {
        // Or a Jinni program that a task starts would take itself for a runner.
        std::env::remove_var(wire::RUNNER_VARIABLE);
        // Rust does this before `main`, which a test harness never reaches.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        libc::setvbuf(stdout, ptr::null_mut(), libc::_IONBF, 0);

        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = last_words as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_ONSTACK;
        EARLIER_ACTIONS.get_or_init(|| {
            FATAL_SIGNALS.map(|signal| {
                let mut earlier = std::mem::zeroed();
                libc::sigaction(signal, &action, &mut earlier);
                earlier
            })
        });
    }
}

/// Rust holds back a line until it ends. This lets out half a line before the process dies.
extern "C" fn last_words(signal: c_int) {
    let index = FATAL_SIGNALS.iter().position(|fatal| *fatal == signal);
    let earlier = EARLIER_ACTIONS.get().zip(index).map(|(actions, index)| actions[index]);
    let is_handled =
        earlier.is_some_and(|it| ![libc::SIG_DFL, libc::SIG_IGN].contains(&it.sa_sigaction));
    // SAFETY: these calls are async-signal-safe. The flush is not, but the process is dying
    // either way, and the alarm ends it if the flush deadlocks.
    unsafe {
        libc::alarm(2);
        let _ = io::stdout().flush();
        match earlier {
            // Returning repeats the faulting instruction, now under the earlier handler.
            Some(earlier) if is_handled => _ = libc::sigaction(signal, &earlier, ptr::null_mut()),
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
