#pragma once
#include <napi.h>

// An Error whose `errno` is the positive C value.
Napi::Error SystemError(Napi::Env env, const char* call, int number);

Napi::Function DefineSocket(Napi::Env env);
void CreateTun(const Napi::CallbackInfo& info);
void EndOffloads(const Napi::CallbackInfo& info);
