//===- CallerCapture.cpp - A call that the caller is capturing ------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Cuda/CallerCapture.h"

#include <algorithm>

namespace partita::runtime::cuda {
namespace {

/// Lets this thread allocate, and wait for streams outside the capture.
class CallerCapture final : public Capture {
public:
  CallerCapture(const Api &api, std::vector<uint32_t> devices)
      : api(api), devices(std::move(devices)) {
    api.exchangeCaptureMode(&mode);
  }
  ~CallerCapture() override { api.exchangeCaptureMode.cleanUp(&mode); }

  bool includes(uint32_t device) const override {
    return std::ranges::count(devices, device);
  }

private:
  const Api &api;
  std::vector<uint32_t> devices;
  int mode = captureModeRelaxed;
};
} // namespace

std::unique_ptr<Capture> findCallerCapture(const CudaDriver &driver,
                                           const PartitaCall &call) {
  if (!call.streams)
    return nullptr;
  std::vector<uint32_t> capturing;
  for (int32_t device : driver.function.usedDevices) {
    // The default stream cannot capture.
    auto *stream = static_cast<StreamHandle>(call.streams[device]);
    if (!stream)
      continue;
    CurrentGpu current(driver.getGpu(device));
    int status = 0;
    driver.api.streamIsCapturing(stream, &status);
    if (status)
      capturing.push_back(device);
  }
  if (capturing.empty())
    return nullptr;

  auto capture =
      std::make_unique<CallerCapture>(driver.api, std::move(capturing));
  // A graph cannot wait for the other streams, whose work may still use what
  // the allocator hands out next.
  for (int32_t device : driver.function.usedDevices) {
    if (capture->includes(device))
      continue;
    CurrentGpu current(driver.getGpu(device));
    driver.api.streamSynchronize(
        static_cast<StreamHandle>(call.streams[device]));
  }
  return capture;
}

} // namespace partita::runtime::cuda
