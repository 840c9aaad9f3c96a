#include "engine/service/roster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/system.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/pipeline.h"
#include "engine/memory_budget.h"
#include "engine/service/encoder_host.h"
#include "engine/service/language_host.h"
#include "engine/service/picture_host.h"
#include "engine/service/refusal.h"

namespace quern::hosting {
namespace {

void check_options(const std::vector<ModelSource>& models, const ServiceOptions& options) {
  if (models.empty()) fail(Fault::usage, "there is no model to serve: name at least one");
  if (options.streams < 1 || options.queue < 0) {
    fail(Fault::usage, "{} streams and a queue of {}: expected at least 1 and 0", options.streams,
         options.queue);
  }
  std::set<std::string_view> names;
  const auto add = [&](const std::string& name) {
    if (name.empty()) fail(Fault::usage, "a model's name or alias is empty");
    if (!names.insert(name).second) fail(Fault::usage, "the name {} is given twice", name);
  };
  for (const ModelSource& model : models) {
    add(model.name);
    std::ranges::for_each(model.aliases, add);
  }
}

bool is_called(const ModelSource& model, std::string_view name) {
  return model.name == name || std::ranges::count(model.aliases, name) > 0;
}

bool stands_for(const ModelSource& model, std::string_view name) {
  return std::ranges::any_of(model.aliases, [&](std::string_view alias) {
    return alias.ends_with('*') && name.starts_with(alias.substr(0, alias.size() - 1));
  });
}

// `taken` is what the models before it need.
void check_room(const Appetite& appetite, int64_t taken, const MemoryBudget& budget) {
  if (taken + appetite.least <= budget.bytes()) return;
  budget.refuse(
      fmt::format("the model needs {}{}", format_bytes(appetite.least),
                  taken > 0 ? fmt::format(" beside {} for other models", format_bytes(taken)) : ""),
      budget.remedy() + ", lower --context, or serve less");
}

// Models that can make do with less room come later: on a GPU a language model spills, and a
// picture model takes turns.
int flexibility(const Host& host) {
  if (dynamic_cast<const PictureHost*>(&host) != nullptr) return 2;
  return host.backend().is_gpu() && dynamic_cast<const LanguageHost*>(&host) != nullptr ? 1 : 0;
}

}  // namespace

Roster::Roster(std::vector<ModelSource> models, ServiceOptions options)
    : options_(std::move(options)) {
  check_options(models, options_);
  for (ModelSource& model : models) {
    auto desk = std::make_shared<Desk>(ModelStatus{.name = model.name, .aliases = model.aliases},
                                       int64_t{options_.streams} + options_.queue);
    entries_.push_back({std::move(model), std::move(desk)});
  }
  loader_ = std::jthread([this] { load_all(); });
}

void Roster::shut_down() {
  stopping_ = true;
  for (Entry& entry : entries_) entry.desk->close();
  loader_.join();
  // A listener may look at any model, so all the threads end before the first host does.
  for (Entry& entry : entries_) {
    entry.worker = {};
    entry.desk->courier().close();
    entry.courier = {};
  }
}

const Roster::Entry& Roster::find(std::string_view name) const {
  for (const auto matches : {is_called, stands_for}) {
    for (const Entry& entry : entries_) {
      if (matches(entry.source, name)) return entry;
    }
  }
  std::vector<std::string_view> names;
  names.reserve(entries_.size());
  for (const Entry& entry : entries_) names.emplace_back(entry.source.name);
  throw Refusal(Refusal::Reason::unknown_model,
                fmt::format("there is no model {}: the models are {}", printable(name),
                            fmt::join(names, ", ")));
}

// An error in `action` takes this model out of service, and leaves the others.
template <typename Action>
bool Roster::attempt(Entry& entry, const Action& action) try {
  action();
  return true;
} catch (...) {
  entry.host.reset();
  entry.desk->edit_status(
      [&](ModelStatus& status) { planned_ -= std::exchange(status.footprint, {}).total(); });
  entry.desk->mark_failed(current_error());
  if (options_.on_loaded && !stopping_) options_.on_loaded(entry.desk->status());
  return false;
}

void Roster::load_all() {
  for (Entry& entry : entries_) attempt(entry, [&] { open(entry); });
  plan_all();
  for (Entry* entry : opened()) {
    if (attempt(*entry, [&] { load(*entry); }) && options_.on_loaded) {
      options_.on_loaded(entry->desk->status());
    }
  }
  loaded_.count_down();
}

void Roster::open(Entry& entry) {
  const Setting setting{entry.source, options_, entry.desk};
  if (is_pipeline(entry.source.path)) {
    entry.host = std::make_unique<PictureHost>(setting);
    return;
  }
  const Checkpoint checkpoint = open_checkpoint(entry.source.path, entry.source.files);
  if (is_encoder(checkpoint.config)) {
    entry.host = std::make_unique<EncoderHost>(setting, checkpoint);
  } else {
    entry.host = std::make_unique<LanguageHost>(setting, checkpoint);
  }
}

std::vector<Roster::Entry*> Roster::opened() {
  std::vector<Entry*> found;
  for (Entry& entry : entries_) {
    if (entry.host) found.push_back(&entry);
  }
  return found;
}

// Each model in turn gets the least that it needs, or fails. Then they share what is left.
void Roster::plan_all() {
  std::vector<Entry*> fitting = opened();
  std::ranges::stable_sort(fitting, {}, [](Entry* entry) { return flexibility(*entry->host); });
  std::vector<Appetite> appetites;
  int64_t taken = 0;
  std::erase_if(fitting, [&](Entry* entry) {
    return !attempt(*entry, [&] {
      const MemoryBudget budget(entry->host->backend(), options_.memory);
      budget_ = budget.bytes();
      const Appetite appetite = entry->host->appetite(budget.cap_for(budget_ - taken));
      check_room(appetite, taken, budget);
      appetites.push_back(appetite);
      taken += appetite.least;
    });
  });
  std::vector<int64_t> shares;
  for (size_t index = 0; index < fitting.size(); ++index) {
    Entry& entry = *fitting[index];
    attempt(entry, [&] {
      if (shares.empty()) shares = share_memory(appetites, entry.host->backend(), options_.memory);
      plan(entry, shares[index]);
    });
  }
}

void Roster::plan(Entry& entry, int64_t memory) {
  entry.host->plan(memory);
  describe(entry);
}

void Roster::describe(Entry& entry) {
  const Host& host = *entry.host;
  entry.desk->edit_status([&](ModelStatus& status) {
    planned_ -= status.footprint.total();
    host.describe(status);
    status.device = fmt::format("{} ({})", host.backend().name(), host.backend().description());
    planned_ += status.footprint.total();
  });
}

void Roster::load(Entry& entry) {
  const auto report = [&](std::string_view /*what*/, int64_t done, int64_t total) {
    if (stopping_) fail(Fault::cancelled, "the service has shut down");
    const double share =
        static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1));
    entry.desk->edit_status([&](ModelStatus& status) { status.progress = share; });
  };
  report({}, 0, 1);
  entry.host->load(report);
  describe(entry);  // its plan may have changed
  entry.host->publish();
  entry.courier = std::jthread([&entry] { entry.desk->courier().run(); });
  entry.worker = std::jthread([&entry, this] { entry.host->serve(turns_); });
  entry.desk->edit_status([](ModelStatus& status) {
    status.state = ModelState::ready;
    status.progress = 1;
  });
}

}  // namespace quern::hosting
