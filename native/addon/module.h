#pragma once
#include <napi.h>

// Returns an Error with the message "CALL: REASON", and `number` in its `errno` property (positive, as in C).
Napi::Error SystemError(Napi::Env env, const char* call, int number);

// Returns the `Socket` class.
Napi::Function DefineSocket(Napi::Env env);
// Creates a persistent TUN device with the given name. Throws if the name is in use.
void CreateTun(const Napi::CallbackInfo& info);
// Turns off checksum offload on the named device, like `ethtool -K NAME tx off`. That also ends TSO and USO.
void DisableOffloads(const Napi::CallbackInfo& info);
// Opens the existing TUN device of that name with virtio headers, and turns on the offloads that the kernel has.
Napi::Value AttachTun(const Napi::CallbackInfo& info);
// Returns the descriptor of an empty file that has no name and lies on no disk.
Napi::Value MemoryFile(const Napi::CallbackInfo& info);
// Returns the descriptors of two Unix sockets that are connected to each other.
Napi::Value SocketPair(const Napi::CallbackInfo& info);
// Sends copies of two descriptors, the second and third arguments, through such a socket. Never blocks.
void SendDescriptors(const Napi::CallbackInfo& info);
