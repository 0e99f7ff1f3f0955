#pragma once

#include <fuzzer/FuzzedDataProvider.h>

void FuzzFrames(FuzzedDataProvider& input);
void FuzzMultipath(FuzzedDataProvider& input);
void FuzzQueue(FuzzedDataProvider& input);
