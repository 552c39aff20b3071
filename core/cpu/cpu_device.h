#pragma once

#include <memory>

#include "core/device/device.h"

namespace kvdepot {

// The cores that this process may run on.
int UsableCores();

// The device of workers whose KV is in sealed memfds. It copies on `threads` threads.
std::unique_ptr<Device> NewCpuDevice(int threads);

}  // namespace kvdepot
