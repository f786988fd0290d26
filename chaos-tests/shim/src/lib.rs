//! Loaded into a node with `LD_PRELOAD`, so that its disk and clock can fail with no root and no
//! change to the node. It also notes how much of each file was synced, which is what a power cut
//! leaves, and makes connections come from the node's own address, so that proxies know the caller.
//!
//! Each function stands in for the C library's of its name, and has that one's safety rules.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod control;

use std::ffi::{c_char, c_int, c_void};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use control::*;
use libc::{clockid_t, off_t, size_t, sockaddr, sockaddr_in, socklen_t, ssize_t, timespec};

/// A sync is not passed on, as no real power is cut. It takes this long, so that a cut can fall inside it.
const SYNC_TIME: Duration = Duration::from_micros(500);

static WORDS: LazyLock<Option<&[AtomicI64; 2 * KNOBS]>> = LazyLock::new(|| {
    let file = std::fs::File::options().read(true).write(true).open(std::env::var_os(CONTROL_VARIABLE)?).ok()?;
    let (bytes, access) = (size_of::<[i64; 2 * KNOBS]>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the harness made the file this long, and the mapping is never undone.
    unsafe {
        let mapped = libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        (mapped != libc::MAP_FAILED).then(|| &*mapped.cast())
    }
});

/// A knob's setting, if it is on and `applies` agrees. That counts as the fault acting.
fn acts(knob: Knob, applies: impl FnOnce(i64) -> bool) -> Option<i64> {
    let words = (*WORDS)?;
    let setting = Some(words[knob as usize].load(Relaxed)).filter(|&setting| setting != 0 && applies(setting))?;
    words[KNOBS + knob as usize].fetch_add(1, Relaxed);
    Some(setting)
}

fn is_data(descriptor: c_int) -> bool {
    let path = std::fs::read_link(format!("/proc/self/fd/{descriptor}"));
    path.ok().zip(std::env::var_os(FOLDER_VARIABLE)).is_some_and(|(path, folder)| path.starts_with(folder))
}

/// Sets `errno`, and returns true, if this call on a file is to fail.
fn fails(descriptor: c_int, needs_space: bool) -> bool {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    let is_unlucky = |one_in| is_data(descriptor) && CALLS.fetch_add(1, Relaxed).is_multiple_of(one_in as u64);
    let full = acts(Knob::Full, |_| needs_space && is_data(descriptor)).map(|_| libc::ENOSPC);
    let Some(error) = full.or_else(|| acts(Knob::IoErrors, is_unlucky).map(|_| libc::EIO)) else { return false };
    // SAFETY: this is the calling thread's own `errno`.
    unsafe { *libc::__errno_location() = error };
    true
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, count: size_t) -> ssize_t {
    if fails(descriptor, true) {
        -1
    } else {
        unsafe { libc::syscall(libc::SYS_write, descriptor, bytes, count) as ssize_t }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pread(descriptor: c_int, bytes: *mut c_void, count: size_t, offset: off_t) -> ssize_t {
    if fails(descriptor, false) {
        -1
    } else {
        unsafe { libc::syscall(libc::SYS_pread64, descriptor, bytes, count, offset) as ssize_t }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pread64(descriptor: c_int, bytes: *mut c_void, count: size_t, offset: off_t) -> ssize_t {
    unsafe { pread(descriptor, bytes, count, offset) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fsync(descriptor: c_int) -> c_int {
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        if fails(descriptor, false) || libc::fstat(descriptor, &mut status) != 0 {
            return -1;
        }
        std::thread::sleep(SYNC_TIME);
        libc::fsetxattr(descriptor, SYNCED_ATTRIBUTE.as_ptr(), status.st_size.to_le_bytes().as_ptr().cast(), 8, 0)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    unsafe { fsync(descriptor) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn statvfs(path: *const c_char, status: *mut libc::statvfs) -> c_int {
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"statvfs".as_ptr());
        let result = std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*const c_char, *mut libc::statvfs) -> c_int>(
            real,
        )(path, status);
        if result == 0 && acts(Knob::NearlyFull, |_| true).is_some() {
            ((*status).f_bavail, (*status).f_bfree) = (1024, 1024);
        }
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int;
        if result == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += acts(Knob::ClockOffset, |_| true).unwrap_or(0);
        }
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn connect(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    let source = std::env::var(SOURCE_VARIABLE).ok().and_then(|source| source.parse::<Ipv4Addr>().ok());
    unsafe {
        if let Some(source) = source.filter(|_| c_int::from((*address).sa_family) == libc::AF_INET) {
            let sin_addr = libc::in_addr { s_addr: source.to_bits().to_be() };
            let from = sockaddr_in { sin_family: (*address).sa_family, sin_port: 0, sin_addr, sin_zero: [0; 8] };
            libc::bind(socket, (&raw const from).cast(), size_of::<sockaddr_in>() as socklen_t);
        }
        libc::syscall(libc::SYS_connect, socket, address, length) as c_int
    }
}
