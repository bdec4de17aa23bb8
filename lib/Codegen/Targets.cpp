//===- Targets.cpp - The GPUs that there is code for ----------------------===//

#include "moe/Codegen/Targets.h"

#include "GPU/SM80/Generator.h"
#include "GPU/SM90/Generator.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moegpu;

namespace {
/// The parameters of a `#moe_gpu.target`.
struct Chip {
  StringLiteral name;
  int capability, ptx;
  StringLiteral tileDialect;
  int dependentLaunch;
  int sharedBytes, l2Bytes, multiprocessors;
  int bandwidth, l2Bandwidth, tensorRate;
};
} // namespace

/// A chip that runs the mma.sync kernel. Sizes are in KiB and MiB.
static constexpr Chip withMmaSync(StringLiteral name, int capability,
                                  int shared, int l2, int multiprocessors,
                                  int bandwidth, int l2Bandwidth,
                                  int tensorRate) {
  return {name,
          capability,
          /*ptx=*/87,
          ampere::AmpereDialect::getDialectNamespace(),
          /*dependentLaunch=*/0,
          shared << 10,
          l2 << 20,
          multiprocessors,
          bandwidth,
          l2Bandwidth,
          tensorRate};
}

constexpr Chip kChips[] = {
    // An H100 SXM.
    {"sm_90a", /*capability=*/90, /*ptx=*/87,
     hopper::HopperDialect::getDialectNamespace(), /*dependentLaunch=*/1,
     hopper::kMaxSharedBytes, /*l2Bytes=*/50 << 20, /*multiprocessors=*/132,
     /*bandwidth=*/3200, /*l2Bandwidth=*/10000, /*tensorRate=*/700},
    // An A100 SXM, an RTX 3090, an L40S, a B200 and an RTX 5090. Their rates
    // are estimates from their specifications.
    withMmaSync("sm_80", 80, 163, 40, 108, 1800, 4000, 250),
    withMmaSync("sm_86", 86, 99, 6, 82, 850, 2000, 70),
    withMmaSync("sm_89", 89, 99, 96, 142, 780, 4000, 180),
    withMmaSync("sm_100", 100, 227, 126, 148, 7000, 12000, 500),
    withMmaSync("sm_120", 120, 99, 96, 170, 1600, 6000, 200)};

void moegpu::registerTargets(DialectRegistry &registry) {
  registry.insert<ampere::AmpereDialect, hopper::HopperDialect>();
  registry.addExtension(+[](MLIRContext *, hopper::HopperDialect *dialect) {
    dialect->addInterfaces<hopper::SM90Generator>();
  });
}

static TargetAttr makeAttr(MLIRContext *context, const Chip &chip,
                           DictionaryAttr costs = nullptr) {
  return TargetAttr::get(context, chip.name, chip.capability, chip.ptx,
                         chip.tileDialect, chip.dependentLaunch != 0,
                         chip.sharedBytes, chip.l2Bytes, chip.multiprocessors,
                         chip.bandwidth, chip.l2Bandwidth, chip.tensorRate,
                         costs);
}

static TargetAttr applyDevice(Location loc, Chip chip, StringRef device) {
  struct Property {
    StringRef name;
    /// Null for a constant of the cost model.
    int Chip::*field;
    int unit, least, most;
  };
  SmallVector<Property> properties = {
      {"multiprocessors", &Chip::multiprocessors, 1, 1, 10'000},
      {"bandwidth", &Chip::bandwidth, 1, 1, 1'000'000},
      {"l2-bandwidth", &Chip::l2Bandwidth, 1, 1, 1'000'000},
      {"tensor-rate", &Chip::tensorRate, 1, 1, 1'000'000},
      {"shared-memory", &Chip::sharedBytes, 1024, 64, chip.sharedBytes / 1024},
      {"dependent-launch", &Chip::dependentLaunch, 1, 0, chip.dependentLaunch}};
  Builder b(loc.getContext());
  TargetAttr usual = makeAttr(b.getContext(), chip);
  for (auto [name, value] : usual.getGenerator().getCosts(usual))
    properties.push_back({name, nullptr, 1, 0, 1000});

  NamedAttrList costs;
  SmallVector<int Chip::*> given;
  SmallVector<StringRef> settings;
  device.split(settings, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  for (StringRef setting : settings) {
    auto [name, number] = setting.split('=');
    auto names = llvm::map_range(properties, [](auto p) { return p.name; });
    size_t index = llvm::find(names, name) - names.begin();
    if (index == properties.size()) {
      emitError(loc) << "the device has no property '" << name << "', only "
                     << llvm::join(names, ", ");
      return nullptr;
    }
    const Property &property = properties[index];
    double value = 0;
    if (number.getAsDouble(value) || std::isnan(value) ||
        value < property.least || value > property.most) {
      emitError(loc) << "the device's " << name << " is '" << number
                     << "', but must be a number from " << property.least
                     << " to " << property.most;
      return nullptr;
    }
    given.push_back(property.field);
    if (property.field)
      chip.*property.field = std::lround(value * property.unit);
    else
      costs.set(name, b.getF64FloatAttr(value));
  }
  // Each multiprocessor has its own tensor cores.
  if (!llvm::is_contained(given, &Chip::tensorRate))
    chip.tensorRate = llvm::divideCeilSigned(
        chip.tensorRate * chip.multiprocessors, usual.getMultiprocessors());
  return makeAttr(b.getContext(), chip,
                  costs.empty() ? nullptr
                                : costs.getDictionary(b.getContext()));
}

TargetAttr moegpu::getTarget(Location loc, StringRef chip, StringRef device) {
  for (const Chip &known : kChips)
    if (chip.empty() || known.name == chip)
      return applyDevice(loc, known, device);
  auto names = llvm::map_range(kChips, [](const Chip &c) { return c.name; });
  emitError(loc) << "there is no target '" << chip << "', only "
                 << llvm::join(names, ", ");
  return nullptr;
}
