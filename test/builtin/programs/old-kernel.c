// Runs a command as on a kernel with no offloads for TUN or UDP:  old-kernel COMMAND...
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/seccomp.h>
#include <netinet/udp.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE(call, second, error)                                                   \
  LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD(args[1]),           \
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)

int main(int count, char** words) {
  struct sock_filter steps[] = {REFUSE(SYS_setsockopt, SOL_UDP, ENOPROTOOPT), REFUSE(SYS_ioctl, TUNSETOFFLOAD, EINVAL),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog program = {sizeof steps / sizeof steps[0], steps};
  return count < 2 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0 || execvp(words[1], words + 1) < 0;
}
