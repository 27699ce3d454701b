// Convolutions and pools are built channels-last, between transposes. These passes keep the
// activations channels-last in memory too, so that a window is read in whole vectors.
#pragma once

#include <optional>

#include "hlir/graph.h"
#include "hlir/target.h"

namespace cinn_like {

// Moves each transpose of what a dot or a window gave past the maps, concats and reductions that
// read it, until it cancels against the next one. Every value stays as it was. It follows Simplify.
Graph SinkTransposes(const Graph& graph);

// For a dot that reads windows of an image whose channels are not adjacent in memory:
//   - if the windows' rows are whole vectors as they lie, sums in that order instead;
//   - else reads a channels-last copy, which fusion may store or not. With few channels, the copy
//     and the weights get more, of zeros, so that a pixel is one vector.
// LayOutWeights should follow. Simplify must not, as it removes copies.
Graph ArrangeWindows(const Graph& graph, const std::optional<Cpu>& cpu = std::nullopt);

}  // namespace cinn_like
