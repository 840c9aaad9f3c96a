#include "models/vae.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "models/module.h"
#include "models/settings.h"

namespace quern {
namespace {

constexpr int kColors = 3;
constexpr int kMostScales = 6;
constexpr int kWidest = 1 << 13;
constexpr float kEpsilon = 1e-6F;

Planes start(Graph& graph, Raster latent, int scale, int channels) {
  graph.whole_sequences = true;
  graph.rounded_sums = true;
  return {input(graph, scale * scale * channels),
          static_cast<int>(latent.pixels()),
          {latent.height * scale, latent.width * scale}};
}

Planes conv3(const Planes& x, const Module& layer, int width, int stride = 1) {
  return filter(x, layer.dense(width, 9 * x.channels()), stride);
}

Planes conv1(const Planes& x, const Module& layer, int width) {
  return filter(x, layer.dense(width, x.channels()));
}

Planes optional_conv1(const Planes& x, const Module& layer) {
  return layer.has("weight") ? conv1(x, layer, x.channels()) : x;
}

Planes norm(const Planes& x, const Module& layer, const Vae& vae) {
  return group_norm(x, vae.groups, layer.tensor("weight", {x.channels()}),
                    layer.tensor("bias", {x.channels()}), kEpsilon);
}

Planes activate(const Planes& x, const Module& layer, const Vae& vae) {
  return x.with(apply(norm(x, layer, vae).values, Function::silu));
}

Planes resnet(const Planes& x, const Module& block, int width, const Vae& vae) {
  const Planes hidden = conv3(activate(x, block["norm1"], vae), block["conv1"], width);
  const Planes skip = width == x.channels() ? x : conv1(x, block["conv_shortcut"], width);
  const Planes branch = conv3(activate(hidden, block["norm2"], vae), block["conv2"], width);
  return branch.with(skip.values + branch.values);
}

// At the latent's scale, a row is a pixel.
Planes attend(const Planes& x, const Module& block, const Vae& vae) {
  const int width = x.channels();
  const Tensor normed = norm(x, block["group_norm"], vae).values;
  const Tensor query = linear(normed, block["to_q"], width);
  const Tensor key = linear(normed, block["to_k"], width);
  const Tensor value = linear(normed, block["to_v"], width);
  const Tensor head =
      attention(query, key, value, {.head_size = width, .window = {.ahead = Window::kUnbounded}});
  return x.with(x.values + linear(head, block["to_out"][0], width));
}

Planes middle(Planes x, const Module& block, const Vae& vae) {
  x = resnet(x, block["resnets"][0], x.channels(), vae);
  if (vae.attends) x = attend(x, block["attentions"][0], vae);
  return resnet(x, block["resnets"][1], x.channels(), vae);
}

Planes finish(const Planes& x, const Module& half, int channels, const Vae& vae) {
  return conv3(activate(x, half["conv_norm_out"], vae), half["conv_out"], channels);
}

std::vector<int> read_widths(const Config& config) {
  const std::vector<int64_t> widths = config.integers("block_out_channels");
  const auto is_plausible = [](int64_t width) { return width >= 1 && width <= kWidest; };
  if (widths.empty() || widths.size() > kMostScales || !std::ranges::all_of(widths, is_plausible)) {
    fail(Fault::bad_input, "{}: expected block_out_channels to list 1 to {} widths of 1 to {}",
         config.source(), kMostScales, kWidest);
  }
  return {widths.begin(), widths.end()};
}

}  // namespace

Vae::Vae(const Config& config)
    : widths(read_widths(config)),
      resnets(config.count("layers_per_block")),
      groups(config.count("norm_num_groups", 32)),
      channels(config.count("latent_channels")),
      attends(config.flag("mid_block_add_attention", true)),
      trained_side(config.count("sample_size", 1024)),
      shift(static_cast<float>(config.number("shift_factor", 0))),
      scale(static_cast<float>(config.number("scaling_factor"))) {
  require_setting(config, "act_fn", "silu");
  if (scale < std::numeric_limits<float>::min()) {
    fail(Fault::bad_input, "{}: scaling_factor is {}: expected a positive number", config.source(),
         scale);
  }
}

Graph trace_vae_decoder(const Checkpoint& checkpoint, const Vae& vae, Raster latent) {
  const Module root(checkpoint);
  const Module decoder = root["decoder"];
  const int scales = static_cast<int>(vae.widths.size());

  Graph graph;
  Planes x = optional_conv1(start(graph, latent, 1, vae.channels), root["post_quant_conv"]);
  x = middle(conv3(x, decoder["conv_in"], vae.widths.back()), decoder["mid_block"], vae);
  for (int index = 0; index < scales; ++index) {
    const Module block = decoder["up_blocks"][index];
    const int width = vae.widths[scales - 1 - index];
    for (int at = 0; at <= vae.resnets; ++at) x = resnet(x, block["resnets"][at], width, vae);
    if (index < scales - 1) x = conv3(enlarge(x), block["upsamplers"][0]["conv"], width);
  }
  graph.output = finish(x, decoder, kColors, vae).values.id;
  return graph;
}

Graph trace_vae_encoder(const Checkpoint& checkpoint, const Vae& vae, Raster latent) {
  const Module root(checkpoint);
  const Module encoder = root["encoder"];
  const int scales = static_cast<int>(vae.widths.size());

  Graph graph;
  Planes x = start(graph, latent, vae.reduction(), kColors);
  x = conv3(x, encoder["conv_in"], vae.widths.front());
  for (int index = 0; index < scales; ++index) {
    const Module block = encoder["down_blocks"][index];
    const int width = vae.widths[index];
    for (int at = 0; at < vae.resnets; ++at) x = resnet(x, block["resnets"][at], width, vae);
    if (index < scales - 1) x = conv3(x, block["downsamplers"][0]["conv"], width, 2);
  }
  x = finish(middle(x, encoder["mid_block"], vae), encoder, 2 * vae.channels, vae);
  graph.output = optional_conv1(x, root["quant_conv"]).values.id;
  return graph;
}

}  // namespace quern
