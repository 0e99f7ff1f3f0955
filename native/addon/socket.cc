// A non-blocking socket of any family. It knows no protocol: addresses and options arrive as bytes.
#include <linux/filter.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#include <cerrno>
#include <memory>
#include <string>
#include <utility>

#include "module.h"

namespace {

using Bytes = Napi::Buffer<char>;

int ToInt(const Napi::Value& value) { return value.As<Napi::Number>().Int32Value(); }

class Socket : public Napi::ObjectWrap<Socket> {
 public:
  explicit Socket(const Napi::CallbackInfo& info) : Napi::ObjectWrap<Socket>(info) {
    fd_ = socket(ToInt(info[0]), ToInt(info[1]) | SOCK_NONBLOCK | SOCK_CLOEXEC, ToInt(info[2]));
    if (fd_ < 0) throw SystemError(info.Env(), "socket", errno);
  }

  ~Socket() override { Dispose(); }

  void SetOption(const Napi::CallbackInfo& info) {
    const Bytes value = info[2].As<Bytes>();
    if (setsockopt(fd_, ToInt(info[0]), ToInt(info[1]), value.Data(), value.Length()) < 0) {
      throw SystemError(info.Env(), "setsockopt", errno);
    }
  }

  // Attaches a classic BPF program. SetOption cannot do that, because the option's value holds a pointer.
  void AttachFilter(const Napi::CallbackInfo& info) {
    const Bytes code = info[0].As<Bytes>();
    const size_t count = code.Length() / sizeof(sock_filter);
    if (count > BPF_MAXINSNS) throw SystemError(info.Env(), "setsockopt", EINVAL);
    const sock_fprog program{static_cast<unsigned short>(count), reinterpret_cast<sock_filter*>(code.Data())};
    if (setsockopt(fd_, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) < 0) {
      throw SystemError(info.Env(), "setsockopt", errno);
    }
  }

  void Bind(const Napi::CallbackInfo& info) {
    const Bytes address = info[0].As<Bytes>();
    if (bind(fd_, reinterpret_cast<sockaddr*>(address.Data()), address.Length()) < 0) {
      throw SystemError(info.Env(), "bind", errno);
    }
  }

  void Listen(const Napi::CallbackInfo& info) {
    if (listen(fd_, SOMAXCONN) < 0) throw SystemError(info.Env(), "listen", errno);
  }

  // Starts to connect, and returns at once. Call it again when the socket is writable: it throws if connecting failed.
  void Connect(const Napi::CallbackInfo& info) {
    const Bytes address = info[0].As<Bytes>();
    const bool failed = connect(fd_, reinterpret_cast<sockaddr*>(address.Data()), address.Length()) < 0;
    if (failed && errno != EINPROGRESS) throw SystemError(info.Env(), "connect", errno);
  }

  void Send(const Napi::CallbackInfo& info) {
    const Bytes data = info[0].As<Bytes>();
    const Bytes address = info[1].As<Bytes>();
    const auto* to = reinterpret_cast<sockaddr*>(address.Data());
    ssize_t sent;
    do {
      sent = sendto(fd_, data.Data(), data.Length(), MSG_NOSIGNAL, to, address.Length());
    } while (sent < 0 && errno == EINTR);
    if (sent < 0) throw SystemError(info.Env(), "sendto", errno);
  }

  // Reads one datagram. Returns its full length, which may exceed the buffer's, or -1 if none is queued.
  Napi::Value Receive(const Napi::CallbackInfo& info) {
    const Bytes into = info[0].As<Bytes>();
    ssize_t length;
    do {
      length = recv(fd_, into.Data(), into.Length(), MSG_TRUNC);
    } while (length < 0 && errno == EINTR);
    if (length < 0 && errno != EAGAIN) throw SystemError(info.Env(), "recv", errno);
    return Napi::Number::New(info.Env(), static_cast<double>(length));
  }

  // Calls the listener from the event loop whenever the socket is readable, or writable. A socket has one listener.
  void OnReady(const Napi::CallbackInfo& info) {
    if (poll_ != nullptr) throw SystemError(info.Env(), "onReady", EALREADY);
    // Check the arguments now. Otherwise a wrong listener would crash the process later, at the first packet.
    const std::string wanted = info[0].As<Napi::String>();
    if ((wanted != "read" && wanted != "write") || !info[1].IsFunction()) {
      throw SystemError(info.Env(), "onReady", EINVAL);
    }
    uv_loop_t* loop = nullptr;
    napi_get_uv_event_loop(info.Env(), &loop);
    auto poll = std::make_unique<uv_poll_t>();
    if (const int status = uv_poll_init(loop, poll.get(), fd_); status < 0) {
      throw SystemError(info.Env(), "uv_poll_init", -status);
    }
    listener_ = Napi::Persistent(info[1].As<Napi::Function>());
    events_ = wanted == "write" ? UV_WRITABLE : UV_READABLE;
    poll_ = poll.release();
    poll_->data = this;
    uv_poll_start(poll_, events_, Notify);
    Ref();  // The poll handle points at this object, so keep it from garbage collection until close().
  }

  void Close(const Napi::CallbackInfo&) {
    const bool watched = poll_ != nullptr;
    Dispose();
    listener_.Reset();
    if (watched) Unref();
  }

  // Stops polling and returns the open descriptor. The caller must close it.
  Napi::Value Release(const Napi::CallbackInfo& info) {
    const int fd = std::exchange(fd_, -1);
    Close(info);
    return Napi::Number::New(info.Env(), fd);
  }

 private:
  static void Notify(uv_poll_t* poll, int status, int) {
    auto* self = static_cast<Socket*>(poll->data);
    // libuv stops polling on a socket error such as ENOBUFS. The listener's next receive() reports and clears it.
    if (status < 0) uv_poll_start(poll, self->events_, Notify);
    const Napi::Env env = self->Env();
    const Napi::HandleScope scope(env);
    try {
      self->listener_.Value().MakeCallback(self->Value(), {});
    } catch (const Napi::Error& error) {
      napi_fatal_exception(env, error.Value());
    }
  }

  void Dispose() {
    if (poll_ != nullptr) {
      uv_close(reinterpret_cast<uv_handle_t*>(poll_),
               [](uv_handle_t* handle) { delete reinterpret_cast<uv_poll_t*>(handle); });
    }
    if (fd_ >= 0) close(fd_);
    poll_ = nullptr;
    fd_ = -1;
  }

  int fd_ = -1;
  int events_ = 0;
  uv_poll_t* poll_ = nullptr;
  Napi::FunctionReference listener_;
};

}  // namespace

Napi::Function DefineSocket(Napi::Env env) {
  return Socket::DefineClass(env, "Socket",
                             {
                                 Socket::InstanceMethod<&Socket::SetOption>("setOption"),
                                 Socket::InstanceMethod<&Socket::AttachFilter>("attachFilter"),
                                 Socket::InstanceMethod<&Socket::Bind>("bind"),
                                 Socket::InstanceMethod<&Socket::Listen>("listen"),
                                 Socket::InstanceMethod<&Socket::Connect>("connect"),
                                 Socket::InstanceMethod<&Socket::Release>("release"),
                                 Socket::InstanceMethod<&Socket::Send>("send"),
                                 Socket::InstanceMethod<&Socket::Receive>("receive"),
                                 Socket::InstanceMethod<&Socket::OnReady>("onReady"),
                                 Socket::InstanceMethod<&Socket::Close>("close"),
                             });
}
