// The files beside an ONNX model that hold its tensors. The model is not trusted to name them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

class ExternalData {
 public:
  // `model_path` is empty for a model that is in no file.
  explicit ExternalData(std::string model_path) : model_path_(std::move(model_path)) {}

  // Tensors that name the same bytes share them. `shape` must pass CountElements.
  absl::StatusOr<Tensor> Read(const std::string& location, int64_t offset, DType dtype,
                              const std::vector<int64_t>& shape);

 private:
  struct File {
    int64_t bytes_read = 0;
    // By offset, type and element count.
    std::map<std::tuple<int64_t, DType, int64_t>, Tensor> tensors;
  };

  std::string model_path_;
  std::map<std::string, File> files_;
};

}  // namespace cinn_like
