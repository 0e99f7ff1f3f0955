#include "module.h"

#include <cstring>
#include <string>

Napi::Error SystemError(Napi::Env env, const char* call, int number) {
  Napi::Error error = Napi::Error::New(env, std::string(call) + ": " + std::strerror(number));
  error.Set("errno", Napi::Number::New(env, number));
  return error;
}

static Napi::Object Init(Napi::Env env, Napi::Object exports) {
  exports.Set("Socket", DefineSocket(env));
  exports.Set("createTun", Napi::Function::New(env, CreateTun));
  exports.Set("endOffloads", Napi::Function::New(env, EndOffloads));
  return exports;
}

NODE_API_MODULE(slicegate, Init)
