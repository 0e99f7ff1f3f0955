// Descriptors for a child process, and passing them to it while it runs. See unix(7), SCM_RIGHTS.
#include <sys/mman.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "module.h"

Napi::Value MemoryFile(const Napi::CallbackInfo& info) {
  const int fd = memfd_create("slicegate", MFD_CLOEXEC);
  if (fd < 0) throw SystemError(info.Env(), "memfd_create", errno);
  return Napi::Number::New(info.Env(), fd);
}

Napi::Value SocketPair(const Napi::CallbackInfo& info) {
  int fds[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) < 0) throw SystemError(info.Env(), "socketpair", errno);
  Napi::Array pair = Napi::Array::New(info.Env(), 2);
  pair.Set(0u, fds[0]);
  pair.Set(1u, fds[1]);
  return pair;
}

void SendDescriptors(const Napi::CallbackInfo& info) {
  const int socket = info[0].As<Napi::Number>();
  const int fds[] = {info[1].As<Napi::Number>(), info[2].As<Napi::Number>()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fds)] = {};
  msghdr message{};
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  cmsghdr* const rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_len = CMSG_LEN(sizeof fds);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), fds, sizeof fds);
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) throw SystemError(info.Env(), "sendmsg", errno);
}
