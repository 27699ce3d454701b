// Matrices for the tests of the tensor cores, and their product by plain arithmetic.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "hlir/dtype.h"
#include "tests/runtime/sim/rig.h"

namespace cinn_like {

// Its values are small whole numbers, so that every type holds them and every sum is exact.
struct Matrix {
  int rows = 0;
  int columns = 0;
  std::vector<float> values;

  static Matrix Random(int rows, int columns, int seed, int limit = 8) {
    Matrix matrix{rows, columns,
                  RandomValues<float>(static_cast<size_t>(rows) * columns, -limit, limit, seed)};
    for (float& value : matrix.values) value = std::round(value);
    return matrix;
  }

  float at(int row, int column) const { return values[row * columns + column]; }

  Matrix Transposed() const {
    Matrix result{columns, rows};
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row) result.values.push_back(at(row, column));
    }
    return result;
  }

  std::vector<uint16_t> Bits(bool brain_float = false) const {
    std::vector<uint16_t> bits;
    bits.reserve(values.size());
    for (const float value : values)
      bits.push_back(brain_float ? ToBF16Bits(value) : ToF16Bits(value));
    return bits;
  }

  friend Matrix operator*(const Matrix& a, const Matrix& b) {
    Matrix result{a.rows, b.columns};
    for (int row = 0; row < a.rows; ++row) {
      for (int column = 0; column < b.columns; ++column) {
        double sum = 0;
        for (int k = 0; k < a.columns; ++k) sum += double{a.at(row, k)} * b.at(k, column);
        result.values.push_back(static_cast<float>(sum));
      }
    }
    return result;
  }
};

// A row-major matrix of 16-bit elements, to be copied in boxes whose rows fill their swizzle.
inline KernelArgument Mapped(Rig& rig, const Matrix& matrix, int box_rows, int box_columns,
                             bool brain_float = false) {
  KernelArgument argument = rig.Input(matrix.Bits(brain_float));
  argument.tensor_map = {.element_bytes = 2,
                         .extents = {matrix.columns, matrix.rows},
                         .stride_bytes = {int64_t{2} * matrix.columns},
                         .box = {box_columns, box_rows},
                         .swizzle_bytes = 2 * box_columns};
  return argument;
}

}  // namespace cinn_like
