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
  // This is glibc's default. Unless it is set, it rises with the largest block ever freed, and each thread keeps that much.
  mallopt(M_TRIM_THRESHOLD, 128 * 1024);
#endif
  exports.Set("Socket", DefineSocket(env));
  exports.Set("createTun", Napi::Function::New(env, CreateTun));
  exports.Set("endOffloads", Napi::Function::New(env, EndOffloads));
  return exports;
}

NODE_API_MODULE(slicegate, Init)
