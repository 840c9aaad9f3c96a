#include <algorithm>
#include <atomic>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/terminal.h"
#include "base/text_file.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "engine/service.h"
#include "server/api/api.h"
#include "server/http/server.h"
#include "server/operations.h"
#include "server/page/page.h"

namespace quern::cli {
namespace {

namespace fs = std::filesystem;

std::string api_key_of(const ServeCommand& command) {
  if (!command.access.api_key.empty()) return command.access.api_key;
  if (!command.api_key_file) return environment("QUERN_API_KEY").value_or("");
  std::string key = read_first_word(*command.api_key_file);
  if (key.empty()) fail(Fault::io, "--api-key-file {} holds no key", *command.api_key_file);
  return key;
}

// A hub name stays whole. A path gives its last part, without a file's extension.
std::string short_name(const std::string& typed) {
  std::error_code error;
  fs::path path = fs::absolute(typed, error).lexically_normal();
  if (!fs::exists(path, error)) return typed;
  if (!path.has_filename()) path = path.parent_path();
  return fs::is_directory(path, error) ? path.filename() : path.stem();
}

// All but their paths, which may take a download.
std::vector<ModelSource> name_models(const ServeCommand& command) {
  std::vector<ModelSource> sources;
  for (const std::string& typed : command.models) {
    ModelSource source{.name = short_name(typed),
                       .files = command.loading.files,
                       .context = command.loading.workload.context,
                       .image_tokens = command.loading.image_tokens,
                       .pipeline = command.loading.pipeline,
                       .tile = command.loading.tile};
    if (std::ranges::count(command.models, source.name, short_name) > 1) source.name = typed;
    if (source.name != typed) source.aliases.push_back(typed);
    sources.push_back(std::move(source));
  }
  for (const ServeCommand::Alias& alias : command.aliases) {
    const auto named = std::ranges::find_if(sources, [&](const ModelSource& source) {
      return !alias.model || source.name == alias.model ||
             std::ranges::count(source.aliases, alias.model) > 0;
    });
    if (named == sources.end()) {
      fail(Fault::usage, "--alias {} is for {}, which is not among the models", alias.name,
           *alias.model);
    }
    named->aliases.push_back(alias.name);
  }
  return sources;
}

std::vector<ModelSource> find_models(const ServeCommand& command) {
  if (command.models.empty()) fail(Fault::usage, "MODEL is required: see `quern serve --help`");
  if (command.models.size() > 1 && !command.loading.files.mmproj.empty()) {
    fail(Fault::usage, "--mmproj is for one model: with several, put each file beside its model");
  }
  std::vector<ModelSource> sources = name_models(command);
  for (size_t model = 0; model < sources.size(); ++model) {
    sources[model].path = locate({.name = command.models[model]});
  }
  return sources;
}

ServiceOptions service_options(const ServeCommand& command) {
  ServiceOptions options = command.service;
  options.device = command.loading.device;
  options.backend = command.loading.backend;
  options.memory = command.loading.workload.memory;
  options.deterministic = command.loading.backend.batch_invariant;
  options.reuse_cache = !command.no_prefix_cache;
  return options;
}

api::Options api_options(const ServeCommand& command, const Log& log) {
  api::Options options = command.api;
  options.note = log;
  if (command.allow_urls) options.urls = api::UrlReach::public_hosts;
  if (command.allow_private_urls) options.urls = api::UrlReach::anywhere;
  for (const fs::path& folder : options.allow_files) {
    if (std::error_code error; !fs::is_directory(folder, error)) {
      fail(Fault::usage, "--allow-files {} is not a folder", folder.string());
    }
  }
  return options;
}

void announce(const ModelStatus& model) {
  if (model.state == ModelState::failed) {
    return note(fmt::format("{} failed to load: {}", model.name, model.error));
  }
  for (const std::string& line : model.notes) note(fmt::format("{}: {}", model.name, line));
  note(fmt::format("{} is ready on {}, in {}{}", model.name, model.device,
                   format_bytes(model.footprint.total()),
                   model.context > 0 ? fmt::format(", with a context of {}", model.context) : ""));
}

}  // namespace

void execute(const ServeCommand& command) {
  http::Site site{.access = command.access, .limits = command.limits};
  site.access.api_key = api_key_of(command);
  const Log log = command.quiet ? Log() : Log(note);
  api::Options api = api_options(command, log);
  std::vector<ModelSource> sources = find_models(command);
  http::Server server(command.host, command.port);
  explain_device(command.loading);

  std::atomic<size_t> usable = sources.size();
  ServiceOptions options = service_options(command);
  options.on_loaded = [&](const ModelStatus& model) {
    announce(model);
    if (model.state == ModelState::failed && --usable == 0) server.drain();
  };
  Service service(std::move(sources), std::move(options));
  add_operations(site, service, log);
  api::add_api_routes(site.router, service, std::move(api));
  add_page_routes(site.router);

  server.on_signal([&] {
    if (service.health() == Health::draining) exit_interrupted();
    note("finishing the requests in progress; a second signal stops at once");
    service.drain();
    server.drain();
  });
  if (!server.is_loopback() && site.access.api_key.empty()) {
    note("anyone who can reach this address may use the server: --api-key-file restricts it");
  }
  print_line(fmt::format("listening on {}", server.url()));
  server.run(std::move(site));
  if (usable == 0) {
    fail(Fault::bad_input, "no model could be loaded");
  }
}

}  // namespace quern::cli
