#include "conv/orders.h"

#include <algorithm>
#include <cstdlib>

#include "conv/layer.h"
#include "conv/tuning.h"
#include "core/axis_order.h"
#include "elementwise/reorder.h"

namespace convops::cpu {
namespace {

// At most this share of x is read, since a stride may be longer than the filter.
double share_of_x(const Array& x, const Array& w, const Array& y) {
  double share = 1;
  for (int a = 2; a < x.rank; ++a) {
    share *= std::min(1.0, 1.0 * y.shape[a] * w.shape[a] / greater(x.shape[a], 1));
  }
  return share;
}

void reorder(Array& data, double share_read) {
  if (share_read < tuning::kLeastShareToReorder || !lies_across_tiles(data)) return;
  data = dense_like(data, data.data, data.dtype);
}

}  // namespace

bool lies_across_tiles(const Array& data) {
  if (!is_permuted(data)) return false;
  const int fastest = fastest_axis(data);
  if (fastest == 1) return data.shape[1] < tuning::kChannelUnit;
  int inner = data.rank - 1;
  while (inner >= 2 && data.shape[inner] == 1) --inner;
  return inner >= 2 && inner != fastest &&
         std::abs(data.strides[inner]) >= tuning::kShortestStrideToReorder;
}

ConvArrays in_fast_orders(Pass pass, ConvArrays arrays) {
  auto& [result, first, second] = arrays;
  reorder(first, pass == Pass::forward ? share_of_x(first, second, result) : 1);
  if (pass == Pass::backward_weight) reorder(second, share_of_x(second, result, first));
  return arrays;
}

}  // namespace convops::cpu
