// The Node addon: the few system calls that Node lacks. load.ts has its TypeScript interface.
#include "module.h"

#include <malloc.h>

#include <cstring>
#include <string>

Napi::Error SystemError(Napi::Env env, const char* call, int number) {
  Napi::Error error = Napi::Error::New(env, std::string(call) + ": " + std::strerror(number));
  error.Set("errno", Napi::Number::New(env, number));
  return error;
}

static Napi::Object Init(Napi::Env env, Napi::Object exports) {
#ifdef M_TRIM_THRESHOLD
  // Pin the trim threshold at glibc's default. Otherwise glibc raises it to follow the largest block ever freed, and each
  // thread's arena keeps that much unused memory.
  mallopt(M_TRIM_THRESHOLD, 128 * 1024);
#endif
  exports.Set("Socket", DefineSocket(env));
  exports.Set("createTun", Napi::Function::New(env, CreateTun));
  exports.Set("disableOffloads", Napi::Function::New(env, DisableOffloads));
  exports.Set("attachTun", Napi::Function::New(env, AttachTun));
  exports.Set("memoryFile", Napi::Function::New(env, MemoryFile));
  exports.Set("socketPair", Napi::Function::New(env, SocketPair));
  exports.Set("sendDescriptors", Napi::Function::New(env, SendDescriptors));
  return exports;
}

NODE_API_MODULE(slicegate, Init)
