#include "bindings/client_types.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "core/integers.h"

namespace convops::client {
namespace {

// Of a size, a position or an offset. Below it, the drivers' arithmetic cannot overflow.
constexpr Index kLargest = Index{1} << 48;

std::string to_text(const char* text) { return text; }
std::string to_text(const Array& array) {
  std::string text = "(";
  for (int a = 0; a < array.rank; ++a) text += (a > 0 ? ", " : "") + std::to_string(array.shape[a]);
  return text + ")";
}
template <class Number>
std::string to_text(Number number) {
  return std::to_string(number);
}

template <class... Parts>
void require(bool holds, Status status, const Parts&... parts) {
  if (!holds) throw Refusal{status, (to_text(parts) + ...)};
}

template <class... Name>
Index in_range(Index value, Index least, Index most, Status status, const Name&... name) {
  require(least <= value && value <= most, status, name..., " must be from ", least, " to ", most,
          "; got ", value);
  return value;
}

}  // namespace

Problem checked_problem(const RawProblem* raw) {
  require(raw != nullptr, kBadArgument, "problem is NULL; start from default_problem()");
  constexpr std::size_t kKnown = sizeof(RawProblem), kPlausible = 4096;
  require(raw->size >= kKnown && raw->size <= kPlausible, kBadArgument, "problem.size is ",
          raw->size, " and not ", kKnown, "; start from default_problem()");
  const std::string_view newer(reinterpret_cast<const char*>(raw) + kKnown, raw->size - kKnown);
  require(newer.find_first_not_of('\0') == std::string_view::npos, kBadArgument,
          "problem sets a field that this version of pyconvops does not have");

  Problem problem;
  ConvProblem& conv = problem.conv;
  conv.groups = in_range(raw->groups, 1, kLargest, kBadShape, "groups");
  conv.padding_mode =
      static_cast<PaddingMode>(in_range(raw->padding_mode, 0, 4, kBadArgument, "padding_mode"));
  conv.direct = raw->direct != 0;
  for (int a = 0; a < kMaxSpatial; ++a) {
    conv.stride[a] = in_range(raw->stride[a], 1, kLargest, kBadShape, "stride[", a, "]");
    conv.dilation[a] = in_range(raw->dilation[a], 1, kLargest, kBadShape, "dilation[", a, "]");
    conv.before[a] = in_range(raw->pad_before[a], 0, kLargest, kBadShape, "pad_before[", a, "]");
    conv.after[a] = in_range(raw->pad_after[a], 0, kLargest, kBadShape, "pad_after[", a, "]");
  }
  const auto kind = static_cast<Activation::Kind>(
      in_range(raw->activation, 0, kActivationCount - 1, kBadArgument, "activation"));
  require(kind != Activation::leaky_relu || (raw->slope >= 0 && std::isfinite(raw->slope)),
          kBadArgument, "slope must be finite and at least 0; got ", raw->slope);
  problem.epilogue.activation = {kind, raw->slope};
  problem.epilogue.accumulate = raw->accumulate != 0;
  return problem;
}

Array checked_array(const char* name, const RawArray& raw) {
  Array array{raw.data, static_cast<DType>(in_range(raw.dtype, 0, 3, kBadArgument, name, ".dtype")),
              static_cast<int>(in_range(raw.ndim, 0, kMaxRank, kBadShape, name, ".ndim"))};
  const Index item = item_size(array.dtype);
  Index elements = 1;
  for (int a = 0; a < array.rank; ++a) {
    array.shape[a] =
        in_range(raw.shape[a], 0, kLargest / elements, kBadShape, name, ".shape[", a, "]");
    elements *= greater(array.shape[a], 1);
  }
  for (int a = 0; a < array.rank; ++a) {
    if (array.shape[a] <= 1) continue;
    const Index most = 8 * kLargest / array.shape[a];
    const Index bytes =
        in_range(raw.strides[a], -most, most, kBadArgument, name, ".strides[", a, "]");
    require(bytes % item == 0, kBadArgument, name, ".strides[", a, "] must be a multiple of ", item,
            " bytes; got ", bytes);
    array.strides[a] = bytes / item;
  }
  if (array.size() == 0) return array;
  require(raw.data != nullptr, kBadArgument, name, ".data is NULL");
  require(reinterpret_cast<std::uintptr_t>(raw.data) % item == 0, kBadArgument, name,
          ".data must be aligned to ", item, " bytes");
  return array;
}

Array checked_result(const char* name, const RawArray& raw) {
  const Array array = checked_array(name, raw);
  // Each axis must step over all that the finer ones span.
  for (int a = 0; a < array.rank && array.size() > 0; ++a) {
    const Index step = std::abs(array.strides[a]);
    Index span = 0;
    for (int b = 0; b < array.rank; ++b) {
      const Index other = std::abs(array.strides[b]);
      if (b != a && other <= step) span += (array.shape[b] - 1) * other;
    }
    require(array.shape[a] == 1 || step > span, kBadArgument, name,
            " may overlap itself: its strides[", a, "] is ", raw.strides[a]);
  }
  return array;
}

void check_rank(Named operand, int least, int most) {
  in_range(operand.array.rank, least, most, kBadShape, operand.name, ".ndim");
}

void check_same_shape(Named operand, const Array& expected) {
  const Array& array = operand.array;
  require(std::equal(array.shape, array.shape + array.rank, expected.shape,
                     expected.shape + expected.rank),
          kBadShape, operand.name, " must have shape ", expected, "; got ", array);
}

void check_conv_shapes(const ConvProblem& problem, Named x, Named w, Named y) {
  const Array &data = x.array, &filter = w.array;
  const Index groups = problem.groups;
  require(data.rank == filter.rank, kBadShape, x.name, " of shape ", data,
          " needs as many axes as ", w.name, " of shape ", filter);
  require(filter.shape[0] % groups == 0 && data.shape[1] % groups == 0, kBadShape, "groups, ",
          groups, ", must divide the ", data.shape[1], " input and ", filter.shape[0],
          " output channels");
  require(data.shape[1] / groups == filter.shape[1], kBadShape, w.name, ".shape[1] must be ",
          data.shape[1] / groups, ", for ", x.name, " of shape ", data, "; got ", filter.shape[1]);
  Array expected = data;
  expected.shape[1] = filter.shape[0];
  for (int a = 0; a < data.rank - 2; ++a) {
    const Index length = data.shape[a + 2], taps = filter.shape[a + 2];
    const Index padded = problem.before[a] + length + problem.after[a];
    require(padded <= kLargest, kBadShape, "spatial axis ", a, " spans more than 2**48 positions");
    require(length > 0 || problem.padding_mode == PaddingMode::zeros, kBadShape, "spatial axis ", a,
            " of ", x.name, " is empty, and can only be padded with zeros");
    require(taps >= 1 && taps - 1 <= floor_div(padded - 1, problem.dilation[a]), kBadShape, w.name,
            "'s ", taps, " taps at dilation ", problem.dilation[a], " do not fit spatial axis ", a,
            ", of padded length ", padded);
    expected.shape[a + 2] = (padded - 1 - (taps - 1) * problem.dilation[a]) / problem.stride[a] + 1;
  }
  check_same_shape(y, expected);
}

}  // namespace convops::client
