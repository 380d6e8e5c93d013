// The primitives by their definition, one product at a time.
#include "conv/conv.h"

#include "core/isa.h"
#include "core/padding.h"
#include "core/threads.h"
#include "kernels/rows.h"
#include "ops/elementwise.h"

namespace convops::cpu {
namespace {

struct Dense {
  std::vector<double> values;
  Array array;
  Dense(const Array& like, bool copy) : values(like.size() + 1), array(like) {
    array.data = values.data();
    array.dtype = DType::f64;
    Index stride = 1;
    for (int axis = like.rank - 1; axis >= 0; stride *= like.shape[axis--]) {
      array.strides[axis] = stride;
    }
    if (copy) apply_epilogue(DType::f64, like, array, {});
  }
};

template <class Body>
void for_each_product(const ConvProblem& p, const Array& x, const Array& w, const Array& y,
                      const Body& body) {
  if (w.size() == 0) return;
  for (Index o = 0; o < y.size(); ++o) {
    check_interrupt();
    const Index co = o / y.strides[1] % y.shape[1], group = co / (w.shape[0] / p.groups);
    for (Index t = 0; t < w.strides[1]; ++t) {
      Index offset = o / y.strides[0] * x.strides[0] + group * w.shape[1] * x.strides[1];
      bool inside = true;
      for (int a = 2; a < x.rank; ++a) {
        const Index position = o / y.strides[a] % y.shape[a] * p.stride[a - 2] +
                               t / w.strides[a] % w.shape[a] * p.dilation[a - 2] - p.before[a - 2];
        const Index source =
            padded_source(position, x.shape[a], p.padding_mode, p.before[a - 2], p.after[a - 2]);
        inside &= source != kZeroPadding;
        offset += source * x.strides[a];
      }
      for (Index c = 0; inside && c < w.shape[1]; ++c) {
        body(offset + c * x.strides[1], co * w.strides[0] + c * w.strides[1] + t, o);
      }
    }
  }
}

}  // namespace

void conv_forward(const ConvProblem& p, const Array& x, const Array& w, const Array& y,
                  const Epilogue& epilogue, PreparedWeights*) {
  Dense a(x, true), b(w, true), c(y, false);
  for_each_product(p, a.array, b.array, c.array,
                   [&](Index i, Index k, Index o) { c.values[o] += a.values[i] * b.values[k]; });
  apply_epilogue(p.arithmetic, c.array, y, epilogue);
}

void conv_backward_input(const ConvProblem& p, const Array& gy, const Array& w, const Array& gx,
                         const Epilogue& epilogue, PreparedWeights*) {
  Dense a(gx, false), b(w, true), c(gy, true);
  for_each_product(p, a.array, b.array, c.array,
                   [&](Index i, Index k, Index o) { a.values[i] += c.values[o] * b.values[k]; });
  apply_epilogue(p.arithmetic, a.array, gx, epilogue);
}

void conv_backward_weight(const ConvProblem& p, const Array& gy, const Array& x, const Array& gw,
                          bool accumulate) {
  Dense a(x, true), b(gw, false), c(gy, true);
  for_each_product(p, a.array, b.array, c.array,
                   [&](Index i, Index k, Index o) { b.values[k] += c.values[o] * a.values[i]; });
  apply_epilogue(p.arithmetic, b.array, gw, {{}, {}, {}, accumulate});
}

std::vector<Candidate> conv_candidates(const ConvProblem&, Pass, const Array&, const Array&,
                                       const Array&) {
  return {};
}

void force_conv_algorithm(const std::string&) {}

}  // namespace convops::cpu
