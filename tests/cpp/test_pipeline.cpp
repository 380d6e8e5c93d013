// Pipelines, against their layers one after another.
#include <list>

#include "conv/pipeline.h"
#include "core/threads.h"
#include "support/harness.h"
#include "support/tensor.h"

namespace convops::test {
namespace {

class Network {
 public:
  explicit Network(Random& random)
      : random_(random), dtype_(random.pick({DType::f32, DType::f64})) {
    Shape shape{random.between(1, 2), random.pick({2, 8, 19}), random.between(2, 70),
                random.between(2, 30)};
    if (random.one_in(5)) shape.push_back(2);
    const Index kind = random.between(0, 2);
    has_stem_ = kind != 0 && shape[1] == 2;
    arrays.x = latest_ = any_tensor(shape, has_stem_ ? Layout::c_order : Layout::channels_last);
    if (kind != 0) add_layer(random.pick({5, 48, 300}), /*is_depthwise=*/false, /*is_last=*/false);
    add_layer(latest_.shape[1], true, kind == 1);
    if (kind != 1) add_layer(random.pick({3, 24}), false, true);
    expected = tensors_.back().values();
  }

  // The result goes into a slice, as it does in a concatenation.
  Values run(int threads) {
    set_num_threads(threads);
    const Tensor y(stages_.back().y_shape, dtype_, Layout::channels_last_sliced);
    arrays.y = y;
    cpu::PipelinePlan(stages_, arrays).run(arrays);
    return y.values();
  }

  cpu::PipelineArrays arrays;
  Values expected;

 private:
  Array any_tensor(const Shape& shape, Layout layout = Layout::c_order) {
    return tensors_.emplace_back(shape, dtype_, layout).assign(random_.normals(size_of(shape)));
  }

  void add_layer(Index channels, bool is_depthwise, bool is_last) {
    cpu::Stage stage{
        .problem = {.arithmetic = dtype_, .groups = is_depthwise ? channels : 1},
        .activation = {random_.pick({Activation::none, Activation::relu6, Activation::silu})},
        .y_shape = {latest_.shape[0], channels},
        .weights = random_.one_in(4) ? nullptr : std::make_shared<cpu::SharedWeights>()};
    Shape w_shape{channels, is_depthwise ? 1 : latest_.shape[1]};
    const bool has_taps = is_depthwise || (has_stem_ && stages_.empty());
    for (int a = 0; a + 2 < latest_.rank; ++a) {
      const int fewest = a + 3 == latest_.rank ? 2 : 1;
      const Index taps = w_shape.emplace_back(has_taps ? random_.pick({fewest, 2, 3, 3, 5}) : 1);
      const Index stride = stage.problem.stride[a] = random_.pick({1, 1, 1, 2, 3});
      const Index before = stage.problem.before[a] = random_.between(0, taps);
      const Index after = stage.problem.after[a] = random_.between(taps - 1, taps);
      stage.y_shape.push_back((latest_.shape[a + 2] + before + after - taps) / stride + 1);
    }
    arrays.weights.push_back(any_tensor(w_shape));
    arrays.biases.push_back(random_.one_in(4) ? Array{} : any_tensor({channels}));
    if (is_last && random_.one_in(2))
      arrays.residual = any_tensor(stage.y_shape, Layout::channels_last_sliced);
    const Array y = any_tensor(stage.y_shape, Layout::channels_last);
    stage.problem.direct = true;
    cpu::conv_forward(stage.problem, latest_, arrays.weights.back(), y,
                      {arrays.biases.back(), arrays.residual, stage.activation});
    latest_ = y;
    stages_.push_back(stage);
  }

  Random& random_;
  const DType dtype_;
  std::list<Tensor> tensors_;
  std::vector<cpu::Stage> stages_;
  Array latest_;
  bool has_stem_ = false;
};

TEST(a_pipeline_gives_what_its_layers_do_with_the_same_bits_on_any_threads) {
  Random random("pipeline");
  for (int trial = 0; trial < repeats(60); ++trial) {
    const Context context(text("trial=", trial));
    Network network(random);
    const Values alone = network.run(1);
    check_close(alone, network.expected, 2e-3, 1e-5);
    for (const int threads : {2, 7}) check_close(network.run(threads), alone);
  }
}

}  // namespace
}  // namespace convops::test
