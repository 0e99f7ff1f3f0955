// Limits the system calls of this process to those that moving packets needs. See seccomp(2).
#pragma once

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "system_call.h"

#if defined(__x86_64__) && defined(__LP64__)
constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__) && defined(__AARCH64EL__)
constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_AARCH64;
#else
#error "The built-in engine has a seccomp filter only for x86-64 and arm64."
#endif

// These are allowed with any arguments. Only recvmsg() makes a file descriptor, and only one that the daemon sends.
constexpr uint32_t kAllowedCalls[] = {
    // Packets, and the link to the daemon. connect() gives up a client's port. musl's sendmmsg() calls sendmsg().
    SYS_read, SYS_write, SYS_writev, SYS_recvmmsg, SYS_recvmsg, SYS_sendmmsg, SYS_sendmsg, SYS_connect, SYS_getsockopt,
    SYS_ppoll,
#ifdef SYS_poll
    SYS_poll,
#endif
    // Time.
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep,
    // The memory allocator.
    SYS_brk, SYS_munmap, SYS_mremap,
    // What libc and OpenSSL cannot do without.
    SYS_futex, SYS_getpid, SYS_gettid, SYS_getrandom, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_restart_syscall,
    SYS_close, SYS_exit, SYS_exit_group,
#ifdef __SANITIZE_ADDRESS__
    // Only in the tests' builds. The sanitizers test whether memory can be read by writing it to a pipe.
    SYS_pipe2,
#ifdef SYS_pipe
    SYS_pipe,
#endif
#endif
};

// Installs the filter for good, or throws. The process must have no_new_privs, and one thread.
//
// Any other call does nothing, and fails with ENOSYS. It does not kill the process, because a later libc or OpenSSL may
// try a call that it can do without, and ENOSYS makes it fall back as on an old kernel.
inline void InstallSeccompFilter() {
  constexpr uint32_t kAllow = SECCOMP_RET_ALLOW, kRefuse = SECCOMP_RET_ERRNO | ENOSYS;
  std::vector<sock_filter> program;
  // Loads 32 bits. Of an argument, that is the low half, as both architectures are little-endian.
  const auto load = [&](uint32_t offset) { program.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, offset}); };
  const auto finish = [&](uint32_t action) { program.push_back({BPF_RET | BPF_K, 0, 0, action}); };
  // Runs the next `steps` instructions only if the loaded value is `value`.
  const auto if_equal = [&](uint32_t value, uint8_t steps) { program.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, steps, value}); };

  // The 32-bit ABI gives the same numbers to other calls. x32 has numbers of its own, which are not on the list.
  load(offsetof(seccomp_data, arch));
  program.push_back({BPF_JMP | BPF_JEQ | BPF_K, 1, 0, kAuditArchitecture});
  finish(SECCOMP_RET_KILL_PROCESS);

  load(offsetof(seccomp_data, nr));
  for (const uint32_t call : kAllowedCalls) {
    if_equal(call, 1);
    finish(kAllow);
  }
  // Memory may be mapped, but not as code. The third argument of both calls is the protection.
  for (const uint32_t call : {uint32_t{SYS_mmap}, uint32_t{SYS_mprotect}}) {
    if_equal(call, 4);
    load(offsetof(seccomp_data, args[2]));
    program.push_back({BPF_JMP | BPF_JSET | BPF_K, 0, 1, PROT_EXEC});
    finish(kRefuse);
    finish(kAllow);
  }
  // The only socket option that may be set is the size of the send buffer.
  if_equal(SYS_setsockopt, 6);
  load(offsetof(seccomp_data, args[1]));
  if_equal(SOL_SOCKET, 3);
  load(offsetof(seccomp_data, args[2]));
  if_equal(SO_SNDBUF, 1);
  finish(kAllow);
  finish(kRefuse);
  // A signal may go only to this process, as abort() sends it. Every other gateway's process has the same user.
  if_equal(SYS_tgkill, 3);
  load(offsetof(seccomp_data, args[0]));
  if_equal(static_cast<uint32_t>(getpid()), 1);
  finish(kAllow);
  finish(kRefuse);

  const sock_fprog filter = {static_cast<unsigned short>(program.size()), program.data()};
  Checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "limit its system calls with seccomp");
}
