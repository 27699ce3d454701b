// Convolution and pooling in the graph format.
#pragma once

#include "hlir/readers/graph_call.h"

namespace cinn_like {

Value BuildConv(const GraphCall& call);
Value BuildConvTranspose(const GraphCall& call);
Value BuildMaxPool(const GraphCall& call);
Value BuildAveragePool(const GraphCall& call);

}  // namespace cinn_like
