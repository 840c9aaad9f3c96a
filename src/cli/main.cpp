#include <exception>
#include <new>
#include <variant>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/console.h"

int main(int argc, char** argv) {
  using namespace quern;
  constexpr int kFailure = 1;
  constexpr int kBadUsage = 2;
  survive_closed_pipes();
  try {
    std::visit(Overloaded{[](const cli::PrintCommand& command) { cli::print(command.text); },
                          [](const auto& command) { cli::execute(command); }},
               cli::parse_command(argc, argv));
    return 0;
  } catch (const Error& error) {
    if (error.fault() == Fault::cancelled) exit_interrupted();
    cli::note(error.what());
    return error.fault() == Fault::usage ? kBadUsage : kFailure;
  } catch (const cli::OutputClosed&) {
    return kFailure;
  } catch (const std::bad_alloc&) {
    cli::note("the host is out of memory: free some, or lower --context");
  } catch (const std::exception& error) {
    cli::note(error.what());
  }
  return kFailure;
}
