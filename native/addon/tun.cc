#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "module.h"

// Netlink can configure and delete a TUN device, but only this ioctl can make one.
void CreateTun(const Napi::CallbackInfo& info) {
  const std::string name = info[0].As<Napi::String>();
  if (name.empty() || name.size() >= IFNAMSIZ) throw SystemError(info.Env(), "device name", EINVAL);

  const int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
  if (fd < 0) throw SystemError(info.Env(), "open /dev/net/tun", errno);

  ifreq request{};
  request.ifr_flags = static_cast<short>(IFF_TUN | IFF_NO_PI | IFF_TUN_EXCL);
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  const bool made = ioctl(fd, TUNSETIFF, &request) == 0 && ioctl(fd, TUNSETPERSIST, 1) == 0;
  const int failure = errno;
  close(fd);
  if (!made) throw SystemError(info.Env(), "ioctl", failure);
}
