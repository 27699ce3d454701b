// Writes what only matmul launches have into a program: tensor maps and library calls.
#pragma once

#include <vector>

#include "passes/lower.h"
#include "runtime/program/size_writer.h"

namespace cinn_like {

void WriteTensorMap(const kir::TensorMap& map, DType dtype, SizeWriter& size,
                    proto::TensorMap& written);

void WriteLibraryCall(const LibraryCall& call, SizeWriter& size, proto::MatmulCall& written);

}  // namespace cinn_like
