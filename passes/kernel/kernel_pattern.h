// Lets kernels that differ only in their sizes be compiled as one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cinn_like {

// A kernel's text without those numbers that its compiler gains little from knowing.
struct KernelPattern {
  // Each of these in the text stands for the next of `numbers`.
  static constexpr char kHole = '@';
  // The line at which a shared kernel reads the numbers that it is given.
  static constexpr char kPreamble = '$';

  std::string text;
  std::vector<int64_t> numbers;
};

}  // namespace cinn_like
