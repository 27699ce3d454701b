// Convolution and pooling in the graph format.
#pragma once

#include "hlir/readers/graph/graph_call.h"

namespace cinn_like {

Value MakeConv(const GraphCall& call);
Value MakeConvTranspose(const GraphCall& call);
Value MakeWeightsGradient(const GraphCall& call);
Value MakeMaxPool(const GraphCall& call);
Value MakeAveragePool(const GraphCall& call);

}  // namespace cinn_like
