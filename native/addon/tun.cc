#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "module.h"

namespace {

ifreq RequestFor(const Napi::CallbackInfo& info) {
  const std::string name = info[0].As<Napi::String>();
  if (name.empty() || name.size() >= IFNAMSIZ) throw SystemError(info.Env(), "device name", EINVAL);
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

// Closes `fd`. Throws with the errno of the ioctl before, unless that `succeeded`.
void CloseAndCheck(const Napi::CallbackInfo& info, int fd, bool succeeded) {
  const int failure = errno;
  close(fd);
  if (!succeeded) throw SystemError(info.Env(), "ioctl", failure);
}

}  // namespace

// Netlink can configure and delete a TUN device, but only this ioctl can make one.
void CreateTun(const Napi::CallbackInfo& info) {
  ifreq request = RequestFor(info);
  request.ifr_flags = static_cast<short>(IFF_TUN | IFF_NO_PI | IFF_TUN_EXCL);
  const int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
  if (fd < 0) throw SystemError(info.Env(), "open /dev/net/tun", errno);
  CloseAndCheck(info, fd, ioctl(fd, TUNSETIFF, &request) == 0 && ioctl(fd, TUNSETPERSIST, 1) == 0);
}

Napi::Value AttachTun(const Napi::CallbackInfo& info) {
  ifreq request = RequestFor(info);
  // TUNSETIFF creates a device that is missing, and the daemon's firewall rules would not cover that one.
  if (if_nametoindex(request.ifr_name) == 0) throw SystemError(info.Env(), "if_nametoindex", errno);
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) throw SystemError(info.Env(), "open /dev/net/tun", errno);
  if (ioctl(fd, TUNSETIFF, &request) < 0) CloseAndCheck(info, fd, false);
  // Linux 6.2's TUN_F_USO4 and TUN_F_USO6, which older headers lack.
  constexpr unsigned kTcp = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6, kUdp = 0x20 | 0x40;
  const bool has_uso = ioctl(fd, TUNSETOFFLOAD, kTcp | kUdp) == 0;
  Napi::Object attached = Napi::Object::New(info.Env());
  attached.Set("descriptor", fd);
  attached.Set("hasTso", has_uso || ioctl(fd, TUNSETOFFLOAD, kTcp) == 0);
  attached.Set("hasUso", has_uso);
  return attached;
}

void DisableOffloads(const Napi::CallbackInfo& info) {
  ifreq request = RequestFor(info);
  ethtool_value off{ETHTOOL_STXCSUM, 0};
  request.ifr_data = reinterpret_cast<char*>(&off);
  const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) throw SystemError(info.Env(), "socket", errno);
  CloseAndCheck(info, fd, ioctl(fd, SIOCETHTOOL, &request) == 0);
}
