// A library for LD_PRELOAD. When its process exits, it tries some system calls, and prints what came of each.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void Report(const char* call, long result) {
  char line[80];
  const char* outcome = result != -1 ? "done" : errno == ENOSYS ? "refused" : "failed";
  if (write(STDERR_FILENO, line, snprintf(line, sizeof line, "%s %s\n", call, outcome)) < 0) _exit(1);
}

__attribute__((destructor)) static void TryCalls(void) {
  Report("open", open("/dev/null", O_RDONLY));
  Report("socket", socket(AF_INET, SOCK_DGRAM, 0));
  // Node makes a child's standard error a Unix socket.
  const int value = 65536;
  Report("size-buffer", setsockopt(STDERR_FILENO, SOL_SOCKET, SO_SNDBUF, &value, sizeof value));
  Report("other-option", setsockopt(STDERR_FILENO, SOL_SOCKET, SO_RCVBUF, &value, sizeof value));
  Report("ioctl", ioctl(STDERR_FILENO, FIOCLEX));
  Report("prctl", prctl(PR_SET_DUMPABLE, 1));
  const pid_t child = fork();
  if (child == 0) _exit(0);
  Report("fork", child);
  Report("execve", execl("/nonexistent", "nonexistent", NULL));
  Report("map-code", (long)mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  void* const page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Report("map-data", (long)page);
  Report("make-code", mprotect(page, 4096, PROT_READ | PROT_EXEC));
  // Signal 0 is never delivered, and no process has the id 0x7fffffff.
  Report("signal-self", syscall(SYS_tgkill, getpid(), getpid(), 0));
  Report("signal-other", syscall(SYS_tgkill, 0x7fffffff, 0x7fffffff, 0));
}
