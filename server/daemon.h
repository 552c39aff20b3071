// kvdepotd: wires the parts together, and accepts connections until it is told to stop.
#pragma once

#include <functional>
#include <memory>

#include "core/disk/folder.h"

namespace kvdepot::server {

// Stands between each disk tier and its directory.
using FolderWrapper = std::function<std::unique_ptr<disk::Folder>(std::unique_ptr<disk::Folder>)>;

// Returns the code to exit with.
int Main(int argc, char** argv, const FolderWrapper& wrap = std::identity());

}  // namespace kvdepot::server
