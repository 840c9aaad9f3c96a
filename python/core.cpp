// quern._core: the C API, as python/quern/_core.pyi declares it. No call holds the GIL while it
// works.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <exception>
#include <quern/quern.hpp>

namespace nb = nanobind;
using namespace nb::literals;
using namespace quern;

namespace {

using Name = std::optional<std::string>;
using Texts = std::vector<std::string>;

// These mirror the named tuples of _inputs.py.
using Media =
    std::tuple<int, std::optional<nb::bytes>, std::optional<nb::bytes>, int, int, int, size_t>;
using Call = std::tuple<std::string, std::string, std::string>;
using Message = std::tuple<std::string, std::string, std::vector<Media>, std::string,
                           std::vector<Call>, std::string>;

const char* c_name(std::string_view name) {
  if (name.find('\0') != std::string_view::npos) throw nb::value_error("a name holds a zero byte");
  return name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a zero byte follows
}

const char* c_name(const nb::bytes& name) {
  return c_name(std::string_view(name.c_str(), name.size()));
}

const char* optional_name(const Name& name) {
  return name ? c_name(*name) : nullptr;
}

template <typename List, typename Convert>
auto each(const List& list, Convert convert) {
  std::vector<decltype(convert(list.front()))> converted;
  converted.reserve(list.size());
  for (const auto& item : list) converted.push_back(convert(item));
  return converted;
}

quern_media c_media(const Media& media) {
  const auto& [kind, path, data, width, height, sample_rate, offset] = media;
  return sized(quern_media{.path = path ? c_name(*path) : nullptr,
                           .data = data ? data->data() : nullptr,
                           .length = data ? data->size() : 0,
                           .offset = offset,
                           .kind = kind,
                           .width = width,
                           .height = height,
                           .sample_rate = sample_rate});
}

quern_tool_call c_call(const Call& call) {
  return {str(std::get<0>(call)), str(std::get<1>(call)), str(std::get<2>(call))};
}

template <typename Action>
auto without_gil(const Action& action) {
  const nb::gil_scoped_release released;
  return action();
}

void honour_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

struct Watcher {
  nb::object progress;
  std::exception_ptr thrown;

  static int hear(void* self, const char* what, int64_t done, int64_t total) {
    const nb::gil_scoped_acquire acquired;
    Watcher& watcher = *static_cast<Watcher*>(self);
    try {
      honour_signals();
      if (!watcher.progress.is_none()) watcher.progress(what, done, total);
      return 0;
    } catch (...) {
      watcher.thrown = std::current_exception();
      return 1;
    }
  }
};

Model open_model(const nb::bytes& name, const Name& device, const Name& quantize, const Name& cache,
                 int64_t memory, int threads, int context, int streams, bool deterministic,
                 const nb::object& progress) {
  Watcher watcher{progress};
  const char* path = c_name(name);
  const quern_model_options options{.device = optional_name(device),
                                    .quantize = optional_name(quantize),
                                    .cache = optional_name(cache),
                                    .memory = memory,
                                    .threads = threads,
                                    .context = context,
                                    .streams = streams,
                                    .flags = deterministic ? QUERN_DETERMINISTIC : 0U,
                                    .progress = Watcher::hear,
                                    .user_data = &watcher};
  try {
    return without_gil([&] { return Model(path, options); });
  } catch (const Error&) {
    if (watcher.thrown) std::rethrow_exception(watcher.thrown);
    throw;
  }
}

Job generate(const Model& model, const std::string& prompt, const std::vector<Media>& media,
             const Sampler& sampler, int64_t max_tokens, const Texts& stop) {
  const auto stops = each(stop, str);
  const auto attached = each(media, c_media);
  return without_gil([&] {
    return model.generate(prompt, {.sampler = sampler.get(),
                                   .max_tokens = max_tokens,
                                   .stop = stops.data(),
                                   .stop_count = stops.size(),
                                   .media = attached.data(),
                                   .media_count = attached.size()});
  });
}

Job chat(const Model& model, const std::vector<Message>& messages, const Sampler& sampler,
         int64_t max_tokens, const Texts& stop, const Name& reasoning, const std::string& tools,
         const Name& tool_choice, const std::string& schema) {
  std::deque<std::vector<quern_media>> attached;
  std::deque<std::vector<quern_tool_call>> called;
  const auto listed = each(messages, [&](const Message& message) {
    const auto& [role, content, media, thoughts, calls, call_id] = message;
    return sized(quern_message{.role = c_name(role),
                               .content = str(content),
                               .media = attached.emplace_back(each(media, c_media)).data(),
                               .media_count = media.size(),
                               .reasoning = str(thoughts),
                               .tool_calls = called.emplace_back(each(calls, c_call)).data(),
                               .tool_call_count = calls.size(),
                               .tool_call_id = str(call_id)});
  });
  const auto stops = each(stop, str);
  const quern_generate_options options{.sampler = sampler.get(),
                                       .max_tokens = max_tokens,
                                       .stop = stops.data(),
                                       .stop_count = stops.size(),
                                       .reasoning = optional_name(reasoning),
                                       .tool_choice = optional_name(tool_choice),
                                       .tools = str(tools),
                                       .schema = str(schema)};
  return without_gil([&] { return model.chat(listed, options); });
}

Job embed(const Model& model,
          const std::vector<std::tuple<std::string, std::optional<Media>>>& inputs,
          const Name& task, int dimensions, bool truncate) {
  std::deque<quern_media> attached;
  const auto listed = each(inputs, [&](const auto& input) {
    const auto& [text, media] = input;
    return sized(quern_input{.text = str(text),
                             .media = media ? &attached.emplace_back(c_media(*media)) : nullptr});
  });
  const quern_embed_options options{
      .task = optional_name(task), .dimensions = dimensions, .truncate = truncate};
  return without_gil([&] { return model.embed(listed, options); });
}

Job rerank(const Model& model, const std::string& query, const Texts& documents, bool truncate) {
  return without_gil(
      [&] { return model.rerank(query, each(documents, str), {.truncate = truncate}); });
}

Job transcribe(const Model& model, const Media& recording, const Name& language,
               const std::string& hint) {
  const quern_media media = c_media(recording);
  const quern_transcribe_options options{.language = optional_name(language), .hint = str(hint)};
  return without_gil([&] { return model.transcribe(media, options); });
}

Job draw(const Model& model, const std::string& prompt, const std::string& negative_prompt,
         int width, int height, int steps, std::optional<float> guidance,
         std::optional<uint64_t> seed) {
  return without_gil([&] {
    return model.draw(prompt, {.seed = seed ? &*seed : nullptr,
                               .guidance = guidance ? &*guidance : nullptr,
                               .negative_prompt = str(negative_prompt),
                               .width = width,
                               .height = height,
                               .steps = steps});
  });
}

// The next piece of the answer, or nothing at the end.
std::optional<std::string> next_text(const Job& job) {
  constexpr int kPatience = 50;  // milliseconds between looks at the signals
  while (true) {
    const std::optional<quern_event> event = without_gil([&] { return job.next(kPatience); });
    honour_signals();
    if (!event) return std::nullopt;
    if (event->kind == QUERN_EVENT_TEXT) return std::string(view(event->text));
  }
}

nb::tuple result_of(const Job& job) {
  while (next_text(job)) {
  }
  const quern_result made = job.result();
  nb::list calls;
  for (const quern_tool_call& call : std::span(made.tool_calls, made.tool_call_count)) {
    calls.append(nb::make_tuple(view(call.id), view(call.name), view(call.arguments)));
  }
  return nb::make_tuple(view(made.text), view(made.reasoning), calls,
                        std::vector(made.tokens, made.tokens + made.token_count), made.finish,
                        made.prompt_tokens, made.cached_tokens,
                        nb::bytes(made.values, made.rows * made.columns * sizeof(float)),
                        nb::bytes(made.png.data, made.png.length));
}

nb::tuple describe(const Model& model) {
  const quern_model_info info = model.info();
  return nb::make_tuple(info.family, info.device, nb::bytes(info.notes), info.context,
                        info.dimensions);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  const nb::object raised =
      nb::module_::import_("quern._errors")
          .attr("error_for")(static_cast<int>(error.status()), nb::bytes(error.what()));
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);  // a daemon thread may still hold a model as Python exits
  module.attr("VERSION") = quern_version();
  module.attr("MOST_INPUTS") = int{QUERN_MOST_INPUTS};

  nb::class_<Sampler>(module, "Sampler")
      .def(nb::init<>())
      .def("set", &Sampler::set)
      .def("seed", &Sampler::seed);
  nb::class_<Job>(module, "Job")
      .def("next_text", next_text)
      .def("result", result_of)
      .def("cancel", &Job::cancel);
  nb::class_<Model>(module, "Model")
      .def("describe", describe)
      .def("generate", generate)
      .def("chat", chat)
      .def("embed", embed)
      .def("rerank", rerank)
      .def("transcribe", transcribe)
      .def("draw", draw);
  module.def("open_model", open_model, "name"_a, "device"_a, "quantize"_a, "cache"_a, "memory"_a,
             "threads"_a, "context"_a, "streams"_a, "deterministic"_a, "progress"_a.none());
}
