#pragma once

#include <filesystem>
#include <map>

#include "checkers/io/npy.h"

namespace gradcheck {

/// Tensors that are in memory already, by the name that a spec gives as their "file".
using HeldTensors = std::map<std::string, NpyArray>;

/// Where a "file" is looked for.
struct TensorFiles {
  std::filesystem::path folder;
  const HeldTensors* held = nullptr;
};

}  // namespace gradcheck
