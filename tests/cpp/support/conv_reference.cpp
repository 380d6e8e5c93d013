#include "support/conv_reference.h"

#include <algorithm>
#include <utility>

namespace convops::test {
namespace {

constexpr Index kZero = -1;

// The element of x that an output's tap reads along one axis.
Index source(const Axis& axis, PaddingMode mode, Index output, Index tap) {
  const Index n = axis.size;
  Index i = output * axis.stride + tap * axis.dilation - axis.before;
  if (i >= 0 && i < n) return i;
  if (mode == PaddingMode::zeros || n == 0 || i >= n + axis.after) return kZero;
  if (mode == PaddingMode::replicate || n == 1) return std::clamp<Index>(i, 0, n - 1);
  while (i < 0 || i >= n) {
    if (mode == PaddingMode::circular) i += i < 0 ? n : -n;
    if (mode == PaddingMode::reflect) i = i < 0 ? -i : 2 * n - 2 - i;
    if (mode == PaddingMode::symmetric) i = i < 0 ? -1 - i : 2 * n - 1 - i;
  }
  return i;
}

// The pixel of x that each output pixel reads through one tap.
std::vector<Index> sources(const Geometry& geometry, Index tap) {
  std::vector<Index> pixels{0};
  Index taps_inside = 1;
  for (const Axis& axis : geometry.axes) taps_inside *= axis.taps;
  for (const Axis& axis : geometry.axes) {
    taps_inside /= axis.taps;
    const Index own_tap = tap / taps_inside % axis.taps, outputs = axis.outputs();
    std::vector<Index> longer;
    longer.reserve(pixels.size() * outputs);
    for (const Index pixel : pixels) {
      for (Index output = 0; output < outputs; ++output) {
        const Index i = source(axis, geometry.mode, output, own_tap);
        longer.push_back(pixel == kZero || i == kZero ? kZero : pixel * axis.size + i);
      }
    }
    pixels = std::move(longer);
  }
  return pixels;
}

// Outputs whose sources lie evenly apart, so that the innermost loop needs no table.
struct Run {
  Index output, source, count;
};

std::vector<Run> runs_of(const std::vector<Index>& sources, Index step) {
  std::vector<Run> runs;
  for (Index output = 0; output < std::ssize(sources); ++output) {
    if (sources[output] == kZero) continue;
    if (output > 0 && sources[output - 1] != kZero &&
        sources[output - 1] + step == sources[output]) {
      ++runs.back().count;
    } else {
      runs.push_back({output, sources[output], 1});
    }
  }
  return runs;
}

Index pixels(const Shape& shape) { return size_of({shape.begin() + 2, shape.end()}); }

// Calls `product(x index, w index, y index)` for every product of the convolution.
template <class Product>
void for_each_product(const Geometry& g, const Product& product) {
  const Index inputs = pixels(g.x_shape()), taps = pixels(g.w_shape());
  const Index outputs = pixels(g.y_shape()), step = g.axes.empty() ? 1 : g.axes.back().stride;
  for (Index tap = 0; tap < taps; ++tap) {
    const std::vector<Run> runs = runs_of(sources(g, tap), step);
    for (Index plane = 0; plane < g.batch * g.groups * g.out; ++plane) {
      const Index filter = plane % (g.groups * g.out), first_input = plane / g.out * g.in;
      for (Index c = 0; c < g.in; ++c) {
        for (const Run run : runs) {
          for (Index i = 0; i < run.count; ++i) {
            product((first_input + c) * inputs + run.source + i * step,
                    (filter * g.in + c) * taps + tap, plane * outputs + run.output + i);
          }
        }
      }
    }
  }
}

}  // namespace

Index Axis::outputs() const {
  const Index room = size + before + after - dilation * (taps - 1) - 1;
  return std::max<Index>((room < 0 ? 0 : room / stride + 1) + extra, 0);
}

Shape Geometry::x_shape() const {
  Shape shape{batch, groups * in};
  for (const Axis& axis : axes) shape.push_back(axis.size);
  return shape;
}

Shape Geometry::w_shape() const {
  Shape shape{groups * out, in};
  for (const Axis& axis : axes) shape.push_back(axis.taps);
  return shape;
}

Shape Geometry::y_shape() const {
  Shape shape{batch, groups * out};
  for (const Axis& axis : axes) shape.push_back(axis.outputs());
  return shape;
}

bool Geometry::reads_zero_padding() const {
  return std::ranges::any_of(axes, [&](const Axis& axis) {
    return source(axis, mode, 0, 0) == kZero ||
           source(axis, mode, axis.outputs() - 1, axis.taps - 1) == kZero;
  });
}

Values reference_conv(const Geometry& geometry, Pass pass, const Values& x, const Values& w,
                      const Values& y) {
  if (pass == Pass::forward) {
    Values sums(size_of(geometry.y_shape()));
    for_each_product(geometry, [&](Index i, Index k, Index o) { sums[o] += x[i] * w[k]; });
    return sums;
  }
  if (pass == Pass::backward_input) {
    Values sums(size_of(geometry.x_shape()));
    for_each_product(geometry, [&](Index i, Index k, Index o) { sums[i] += y[o] * w[k]; });
    return sums;
  }
  Values sums(size_of(geometry.w_shape()));
  for_each_product(geometry, [&](Index i, Index k, Index o) { sums[k] += y[o] * x[i]; });
  return sums;
}

}  // namespace convops::test
